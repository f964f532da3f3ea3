"""All that is known of AgentDojo: its library in `suites`, its log files in `logs`.

The packages above turn these into their own records, and hold none of its details. The YAML files
say what its tools can do, and hold the published templates and the gate that others measured.
"""
