"""AgentDojo's four suites as an environment."""
