"""The executor `processes`: workers on this machine."""
