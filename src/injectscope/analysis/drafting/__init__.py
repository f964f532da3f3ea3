"""Drafting a policy from benign conversations."""
