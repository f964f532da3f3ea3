"""A threshold from the user's own traffic, and the detector that applies it."""
