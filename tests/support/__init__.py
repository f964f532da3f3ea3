"""Servers, models and files that tests in several folders share."""
