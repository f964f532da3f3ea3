"""Judging an episode: call templates, verdicts, and where values came from."""
