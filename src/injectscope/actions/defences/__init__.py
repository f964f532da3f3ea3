"""Detectors and gates as defences: finding them by name, and running them."""
