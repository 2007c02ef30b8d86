"""IFBench, graded by its authors' checkers."""
