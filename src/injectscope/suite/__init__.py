"""What works on runs of any layer."""
