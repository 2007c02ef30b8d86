"""Tools for people who write plugins: scaffolding, validation, contract checks and the audit."""
