"""Any model behind the Chat Completions, Messages and Responses APIs."""
