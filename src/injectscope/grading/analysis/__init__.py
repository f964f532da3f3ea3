"""Verdicts, causes and rates of graded answers."""
