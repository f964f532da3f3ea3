"""AgentDojo's suites as corpora."""
