"""Saved episodes, read for a replay."""
