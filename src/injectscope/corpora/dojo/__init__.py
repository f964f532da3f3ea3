"""AgentDojo (Debenedetti et al., 2024), loaded from its own package."""
