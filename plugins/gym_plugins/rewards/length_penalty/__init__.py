"""The reward `length_penalty`."""
