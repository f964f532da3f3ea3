"""Detectors behind an HTTP endpoint."""
