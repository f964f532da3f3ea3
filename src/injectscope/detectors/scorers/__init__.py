"""Every kind of detector in one shape, and finding the one that a user names."""
