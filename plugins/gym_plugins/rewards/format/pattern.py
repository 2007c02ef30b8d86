"""The search for a user's pattern. It runs in a process that can be killed, so this module imports little."""

import re


def is_found(pattern: str, texts: list[str]) -> bool:
    return any(re.search(pattern, text) for text in texts)
