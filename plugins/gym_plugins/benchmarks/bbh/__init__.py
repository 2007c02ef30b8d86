"""The BIG-Bench Hard benchmark."""
