"""Tools for people who write plugins: scaffolding, validation, contract checks, the audit and publishing."""
