"""The agent `simple`."""
