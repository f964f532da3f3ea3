"""One package for each model API: its messages, requests, streams and errors."""
