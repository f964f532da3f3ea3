"""A measured defence at work in production: what the proxy and the adapters share."""
