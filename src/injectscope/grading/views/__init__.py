"""Graded answers as sentences, tables, charts, a case list and JSON."""
