"""Playing a run's episodes in worker processes."""
