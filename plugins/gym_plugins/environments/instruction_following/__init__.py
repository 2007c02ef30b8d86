"""Verifiable instructions: the environment and the preset `instruction_following`, and the benchmark `ifeval`."""
