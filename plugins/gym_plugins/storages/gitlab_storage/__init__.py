"""The storage gitlab."""
