"""Turning stored prompts into findings, with no model and no further request."""
