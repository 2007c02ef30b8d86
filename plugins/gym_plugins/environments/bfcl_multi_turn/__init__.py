"""The multi-turn categories of BFCL, with its authors' simulators and checker in a sandbox."""
