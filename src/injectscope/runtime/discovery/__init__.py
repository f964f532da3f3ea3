"""Learning a target's markers, separators and content forms from harmless requests."""
