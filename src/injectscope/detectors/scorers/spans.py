"""Overlapping windows over any run of units."""

from __future__ import annotations


def overlapping(length: int, size: int, stride: int | None = None) -> list[tuple[int, int]]:
    """Until one reaches the end. Without a stride, they start three quarters of a window apart."""
    stride = stride or max(size * 3 // 4, 1)
    starts = range(0, max(length - size, 0) + stride, stride)
    return [(start, min(start + size, length)) for start in starts]
