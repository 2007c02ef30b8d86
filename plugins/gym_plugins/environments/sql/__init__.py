"""Text to SQL on SQLite, graded by the result of the query."""
