"""Other tools' logs, one file a format. None of those tools is imported."""
