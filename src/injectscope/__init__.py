"""Measure prompt-injection defences layer by layer, and explain every lost point."""
