"""The agent `command`, which runs another program."""
