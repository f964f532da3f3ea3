"""The three agents, and the guard that stands between each of them and its tools."""
