"""The model type `chat`: any server of the Chat Completions API."""
