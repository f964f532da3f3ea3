"""Judging calls: templates, tiers, verdicts and the trace of values."""
