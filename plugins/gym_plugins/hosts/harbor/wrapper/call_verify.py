"""Calls `verify` in verify.py, and writes what it returns as the reward. This runs in the task's machine."""

import importlib
import json
from pathlib import Path

if __name__ == "__main__":
    file = Path("/tests/parameters.json")
    result = importlib.import_module("verify").verify(json.loads(file.read_bytes()) if file.exists() else {})
    rewards = result if isinstance(result, dict) else {"reward": result}
    Path("/logs/verifier/reward.json").write_text(json.dumps({name: float(one) for name, one in rewards.items()}))
