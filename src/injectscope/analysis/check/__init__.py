"""What an outsider could do under a policy, worked out from the policy itself."""
