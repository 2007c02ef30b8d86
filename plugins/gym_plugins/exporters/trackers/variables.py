"""Environment variables, the only way to give either client its key and telemetry switches. Some are read on import."""

import contextlib
import os
from collections.abc import Iterator

from pydantic import SecretStr


@contextlib.contextmanager
def variables(**values: str | SecretStr | None) -> Iterator[None]:
    """Set each environment variable whose value is not None, for the length of the block."""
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
