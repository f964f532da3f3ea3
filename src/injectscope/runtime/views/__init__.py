"""A runtime result as sentences, tables and cases."""
