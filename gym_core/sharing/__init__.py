"""Sharing plugins: publishing one to an index, searching indexes, and installing from them."""
