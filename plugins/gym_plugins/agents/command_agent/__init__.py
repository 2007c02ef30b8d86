"""The agent that is another program."""
