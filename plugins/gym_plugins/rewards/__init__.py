"""The built-in rewards that need no judge."""
