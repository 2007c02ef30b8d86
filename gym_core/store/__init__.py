"""A run's files: writing them so that they survive a crash, reading them back, and resuming from them."""
