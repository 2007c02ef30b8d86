"""Both clients take their keys and their telemetry switches only from environment variables, some as they import."""

import contextlib
import os
from collections.abc import Iterator

from pydantic import SecretStr


@contextlib.contextmanager
def variables(**values: str | SecretStr | None) -> Iterator[None]:
    """Set those that are not None, for the length of the block."""
    before = {name: os.environ.get(name) for name in values}
    for name, value in values.items():
        if value is not None:
            os.environ[name] = value if isinstance(value, str) else value.get_secret_value()
    try:
        yield
    finally:
        for name, old in before.items():
            if old is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = old
