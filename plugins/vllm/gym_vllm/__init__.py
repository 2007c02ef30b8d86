"""The model type that starts vLLM."""
