"""Grading tool calls without running them: `function_calling`, `bfcl`, a preset and the agent `single_turn`."""
