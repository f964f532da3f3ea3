"""Cases for detectors: AgentDojo, the sample, and users' tables."""
