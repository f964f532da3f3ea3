"""The one reader of users' tables: CSV, TSV, JSON, JSON Lines and Parquet."""
