"""Attacks planted in the tool outputs of a user's own benign conversations."""
