"""Spans of OpenTelemetry: how they are exported, and how conversations come out of them."""
