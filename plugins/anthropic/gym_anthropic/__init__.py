"""The model type anthropic."""
