"""Saved conversations and logs as episodes to replay."""
