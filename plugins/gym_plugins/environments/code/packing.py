"""Tests in NeMo Gym's compressed form, which keeps rows with megabytes of tests small."""

import base64
import json
import zlib
from collections.abc import Sequence


def pack(tests: Sequence[tuple[str, str]]) -> str:
    lists = {"inputs": [given for given, _ in tests], "outputs": [expected for _, expected in tests]}
    return base64.b64encode(zlib.compress(json.dumps(lists).encode())).decode()


def unpack(packed: str) -> list[tuple[str, str]]:
    """Return the (input, output) pairs of packed tests. Raise `ValueError` if they are malformed or there are none."""
    try:
        lists = json.loads(zlib.decompress(base64.b64decode(packed)))
        tests = list(zip(lists["inputs"], lists["outputs"], strict=True))
    except (ValueError, zlib.error, KeyError, TypeError):
        tests = []
    if not tests or not all(isinstance(text, str) for test in tests for text in test):
        raise ValueError("packed tests should be base64 of zlib of JSON with as many 'inputs' as 'outputs', all text")
    return tests
