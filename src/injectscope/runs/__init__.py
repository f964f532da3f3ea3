"""The run folder, the cache, progress bars and executors."""
