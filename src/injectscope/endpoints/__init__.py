"""HTTP with retries, keys, and the chat protocol."""
