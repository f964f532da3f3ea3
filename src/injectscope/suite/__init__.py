"""What works on runs of any layer: suites, limits, comparing and rebuilding."""
