"""What works on stored runs and task files: aggregating, comparing, exporting, storing and validating."""
