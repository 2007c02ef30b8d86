"""The model type `vllm`, which runs a vLLM server of its own."""
