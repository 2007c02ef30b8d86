"""The work behind the commands on stored runs and task files: aggregate, compare, export, store and validate."""
