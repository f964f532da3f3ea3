"""The one reader of users' tables: CSV, TSV, JSON and JSON Lines."""
