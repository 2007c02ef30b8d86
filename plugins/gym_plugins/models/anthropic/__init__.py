"""The model type `anthropic`: Claude, over the Messages API."""
