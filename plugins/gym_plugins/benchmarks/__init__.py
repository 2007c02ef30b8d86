"""The built-in benchmarks that need no environment of their own."""
