"""From settings to checked components and tasks. Nothing here starts a component or writes a file."""
