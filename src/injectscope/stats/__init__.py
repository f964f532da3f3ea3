"""Intervals, paired tests and thresholds."""
