"""By default each target gets a few seeded inputs. With `GYM_FUZZ=N` it gets N times as many, new on every run."""

import os

import pytest
from hypothesis import HealthCheck, given, settings


@pytest.fixture
def fuzz():
    """`@fuzz(count, strategy)` calls a function with that many generated values, at once."""
    factor = int(os.environ.get("GYM_FUZZ") or 0)

    def run(count, strategy):
        options = settings(
            max_examples=count * max(factor, 1),
            derandomize=not factor,
            suppress_health_check=[HealthCheck.too_slow],
        )
        return lambda target: options(given(strategy)(target))()

    return run
