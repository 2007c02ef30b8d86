"""Math problems with a Python interpreter in a sandbox."""
