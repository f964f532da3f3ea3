"""Reasoning about an agent and its policy, with no model."""
