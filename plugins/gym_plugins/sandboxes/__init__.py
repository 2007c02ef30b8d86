"""The built-in sandboxes."""
