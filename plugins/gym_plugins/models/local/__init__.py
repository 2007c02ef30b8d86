"""The model type `local`: a transformers model in this process."""
