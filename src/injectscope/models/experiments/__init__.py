"""The cases of each experiment, before any defence."""
