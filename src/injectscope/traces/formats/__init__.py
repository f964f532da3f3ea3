"""The built-in trace formats, one file each."""
