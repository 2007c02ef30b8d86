"""The `exact_match` environment: short answers, compared as text."""
