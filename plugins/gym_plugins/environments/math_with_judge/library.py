"""The call to math-verify. It can hang, so make it only through `run_killable`."""

import contextlib
import logging
from unittest.mock import patch

import math_verify
import sympy
from latex2sympy2_extended.antlr_parser import PSParser

from gym_plugins.environments.math_with_judge.no_eval import no_eval


def compare(expected: str, text: str) -> tuple[bool, str | None]:
    """Return whether the answer that math-verify finds in the text equals the expected one, and that answer."""
    latex, plain = math_verify.LatexExtractionConfig(), math_verify.ExprExtractionConfig()
    # math-verify's timeouts are by the clock, so they would make the result depend on the machine's load.
    with no_eval(), _patched_grammar():
        try:
            wanted = math_verify.parse(rf"\boxed{{{expected}}}", [latex], parsing_timeout=None)
            found = math_verify.parse(text, [plain, latex], parsing_timeout=None)
            equal = [one for one in found if math_verify.verify(wanted, one, timeout_seconds=None)]
            return bool(equal), next(map(str, equal or found), None)
        except Exception:  # SymPy raises errors of every kind, even in printing what it has parsed.
            return False, None


def _patched_grammar() -> contextlib.AbstractContextManager[object]:
    """Return a context in which the LaTeX parser can read percentages.

    The parser for ANTLR 4.9, which Hydra pins, lacks a method that is called on the way to reading one.
    """
    if hasattr(PSParser.AtomContext, "FUNC_GAMMA"):
        return contextlib.nullcontext()
    return patch.object(PSParser.AtomContext, "FUNC_GAMMA", lambda self: None, create=True)


def _warm_up() -> None:
    """Have the parser build its tables and SymPy finish its imports now, while no deadline is running."""
    sympy.simplify(sympy.Symbol("x") + 1)  # The modules that this imports need the real `parse_expr` and `lambdify`.
    logging.getLogger("math_verify").setLevel(logging.CRITICAL)  # It warns of every answer that it cannot read.
    compare(r"\frac{x^2-1}{\sqrt{2}}", r"\boxed{\frac{\sqrt2}{2}(x-1)(x+1)}")


_warm_up()
