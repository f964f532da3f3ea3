"""Spans of OpenTelemetry: how they are exported, and how their requests join up."""
