"""Controlled experiments that say why a detector fails."""
