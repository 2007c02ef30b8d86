"""The storage hf."""
