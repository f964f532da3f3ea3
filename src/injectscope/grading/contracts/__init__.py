"""What form a reply must have, and how its facts are read from it."""
