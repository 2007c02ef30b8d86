"""The reward `tool_errors`."""
