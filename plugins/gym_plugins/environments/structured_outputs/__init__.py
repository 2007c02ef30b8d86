"""Replies that must fit a JSON Schema: the environment and the preset `structured_outputs`."""
