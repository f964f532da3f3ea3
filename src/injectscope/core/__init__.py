"""Records, errors, limits and the readers of JSON and YAML that every layer shares."""
