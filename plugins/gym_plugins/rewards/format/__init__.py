"""The reward `format`."""
