"""The proxy with the gate in it."""
