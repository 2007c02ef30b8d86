"""Playing many episodes: the scheduler, and the evaluation and the collector that use it."""
