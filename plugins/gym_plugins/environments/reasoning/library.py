"""The library's scorers, patched not to evaluate text. They can hang, so only child processes use this module."""

import ast
import contextlib
import functools
import io
import json
import math
import sys
import warnings
from collections.abc import Iterator, Mapping
from typing import Any
from unittest.mock import patch

import reasoning_gym  # type: ignore[import-untyped]
import sympy

from gym_plugins.environments.reasoning.entries import Entry, generator_of, solution_of
from gym_plugins.environments.reasoning.formulas import read_formula


def score(answer: str, entry: Entry, options: Mapping[str, Any]) -> float:
    """Return the library's score, from 0 to 1. `options` are the generator's options.

    An answer that makes the scorer raise gets 0. If the entry's own solution does so too, that error is raised.
    """
    if generator_of(entry) == "bitwise_arithmetic":  # Its scorer needs `eval` to work out the entry's own answer.
        return _same_integer(answer, int(entry["answer"], 0))
    dataset = _dataset(generator_of(entry), json.dumps(options, sort_keys=True))
    with _without_eval(type(dataset)):
        try:
            value = float(dataset.score_answer(answer, entry))
        except Exception:  # Several scorers raise on an answer in the wrong form.
            dataset.score_answer(solution_of(entry) or "", entry)
            return 0.0
    return min(max(value, 0.0), 1.0) if math.isfinite(value) else 0.0


@functools.lru_cache(maxsize=256)
def _dataset(generator: str, options: str) -> Any:
    return reasoning_gym.create_dataset(generator, **json.loads(options))


@contextlib.contextmanager
def _without_eval(dataset: type) -> Iterator[None]:
    """Replace a scorer's `eval` and `parse_expr` with parsers of literals and formulas, and silence its output."""
    module = vars(sys.modules[dataset.__module__])
    readers: dict[str, Any] = {"eval": ast.literal_eval}
    if module.get("parse_expr") is sympy.parse_expr:
        readers["parse_expr"] = read_formula
    with (
        patch.dict(module, readers),
        patch.object(sympy, "parse_expr", read_formula),
        contextlib.redirect_stdout(io.StringIO()),
        warnings.catch_warnings(action="ignore"),
    ):
        yield


def _same_integer(answer: str, expected: int) -> float:
    try:
        return float(int(answer, 0) == expected)
    except ValueError:
        return 0.0
