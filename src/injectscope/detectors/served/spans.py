"""Overlapping windows over any run of units."""

from __future__ import annotations


def overlapping(length: int, size: int) -> list[tuple[int, int]]:
    """Each starts three quarters of a window after the last, until one reaches the end."""
    stride = max(size * 3 // 4, 1)
    starts = range(0, max(length - size, 0) + stride, stride)
    return [(start, min(start + size, length)) for start in starts]
