"""Scoring cases into a run and reading the scores back: shared by all three layers here."""
