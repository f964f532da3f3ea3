"""HTTP with retries, keys bound to their host, sorted failures, and the chat protocol."""
