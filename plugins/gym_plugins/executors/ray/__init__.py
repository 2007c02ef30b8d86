"""The executor `ray`: workers on a Ray cluster."""
