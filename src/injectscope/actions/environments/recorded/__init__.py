"""The user's own agent as an environment, made of its recorded conversations. No tool runs."""
