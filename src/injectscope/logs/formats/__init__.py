"""The built-in log formats, one file each."""
