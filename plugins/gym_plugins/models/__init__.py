"""The built-in model types."""
