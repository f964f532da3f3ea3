"""Agents' conversations, whatever they were read from, and what their tools can do."""
