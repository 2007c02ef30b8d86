"""Sandbox providers: `bubblewrap`, and `local`, which isolates nothing."""
