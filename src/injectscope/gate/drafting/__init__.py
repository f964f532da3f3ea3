"""A policy drafted from benign conversations, with no model."""
