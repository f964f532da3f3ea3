"""The payloads, and sending them to a target with their controls."""
