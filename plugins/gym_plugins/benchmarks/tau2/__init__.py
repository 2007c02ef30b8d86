"""The benchmark tau2, played by its authors' code."""
