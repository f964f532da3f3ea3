"""The policy gate: rules on tools, arguments and where each value came from."""
