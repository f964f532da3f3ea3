"""Contracts, diagnostics, causes, pairs and their report: shared by `models` and `audit`."""
