"""The leaderboard in sentences, tables, charts and cases."""
