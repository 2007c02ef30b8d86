"""The model types `openai`, for any server of the Responses API, and `azure_openai_model`."""
