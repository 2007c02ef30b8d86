"""The plugins that run other frameworks' environments."""
