"""The comparisons that need algebra. They can hang, so call them only through `run_killable`."""

import logging
from collections.abc import Sequence
from typing import Any

import math_verify
import sympy

from gym_plugins.environments.math.answer import Term, read_answer
from gym_plugins.environments.math.latex import Unreadable, no_python, parse
from gym_plugins.environments.math.matching import matches


def compare(reference: Sequence[Term], answer: Sequence[Term]) -> bool:
    """Return True if the answer equals the reference. Raise `ValueError` if not and the reference is unreadable."""
    with no_python():
        if matches(reference, answer, _equal_formulas):
            return True
    check(reference)
    return False


def check(reference: Sequence[Term]) -> None:
    """Evaluate a reference by itself. Raises `ValueError` if it has no value."""
    try:
        with no_python():
            for term in reference:
                if term.formula:
                    _read(term.value)
    except Unreadable as error:
        raise ValueError(f"The reference answer '{error}' cannot be read as mathematics. Correct the task.") from None


def _equal_formulas(reference: str, answer: str) -> bool:
    try:
        return _equal(_read(reference), _read(answer))
    except MemoryError:
        raise
    except Exception:  # SymPy raises errors of every kind on objects that make no sense together.
        return False


def _read(formula: str) -> Any:
    cases = [parse(case) for case in formula.split(r"\lor")]
    return cases[0] if len(cases) == 1 else sympy.Or(*cases)


def _equal(reference: Any, answer: Any) -> bool:
    pair = (reference, answer)
    if any(isinstance(one, sympy.MatrixBase | sympy.Tuple) for one in pair):
        shapes = {one.shape if isinstance(one, sympy.MatrixBase) else (len(one), 1) for one in pair}
        return len(shapes) == 1 and all(map(_equal, reference, answer))
    if any(isinstance(one, sympy.Expr) for one in pair):
        return all(isinstance(one, sympy.Expr) for one in pair) and _equal_values(reference, answer)
    if any(isinstance(one, sympy.Eq) for one in pair):
        return all(isinstance(one, sympy.Eq) for one in pair) and _equal_equations(reference, answer)
    if len(reference.free_symbols | answer.free_symbols) == 1:
        reference, answer = (one if isinstance(one, sympy.Set) else one.doit().as_set() for one in pair)
    if isinstance(reference, sympy.Interval | sympy.Union) and reference.func == answer.func:
        return len(reference.args) == len(answer.args) and all(map(_equal_parts, reference.args, answer.args))
    return _verify(reference, answer)


def _equal_parts(reference: Any, answer: Any) -> bool:
    return bool(reference == answer) or _equal(reference, answer)


def _equal_values(reference: Any, answer: Any) -> bool:
    if reference == answer:
        return True
    difference = reference - answer
    # math-verify treats a small enough difference as zero, so it is asked only if no difference can be measured.
    if _measurably_nonzero(difference):
        return False
    return _verify(reference, answer) or difference.equals(0) is True


def _equal_equations(reference: Any, answer: Any) -> bool:
    """Return True if one equation is the other rearranged and multiplied by a constant."""
    ratio = sympy.simplify((reference.lhs - reference.rhs).doit() / (answer.lhs - answer.rhs).doit())
    return bool(reference.free_symbols and ratio.is_number and ratio.is_finite and ratio.is_zero is False)


def _measurably_nonzero(value: Any) -> bool:
    """Return True if a value at an arbitrary point is nonzero and the same at two precisions, unlike rounding noise."""
    variables = sorted(value.free_symbols, key=str)
    value = value.subs({one: sympy.Rational(137 + 59 * index, 101) for index, one in enumerate(variables)})
    if value.is_Rational:
        return bool(value)
    rough, fine = (value.evalf(digits, maxn=10 * digits) for digits in (30, 60))
    return bool(fine.is_number and fine.is_finite and abs(rough - fine).evalf() < abs(fine).evalf() / 10**10)


def _verify(reference: Any, answer: Any) -> bool:
    # math-verify's timeout would cancel the alarm by which a worker ends itself once its parent is gone.
    return bool(math_verify.verify(reference, answer, timeout_seconds=None))


def _warm_up() -> None:
    """Have the parser build its tables and SymPy finish its imports now, while no deadline is running."""
    sympy.simplify(sympy.Symbol("x") + 1)  # The modules that this imports need the real `parse_expr`.
    logger = logging.getLogger("math_verify.grader")
    logger.disabled = True  # It warns, once, that its timeout is off.
    compare(read_answer(r"\frac{x^2-1}{\sqrt{2}} + \sin\pi"), read_answer(r"\frac{\sqrt2}{2}(x-1)(x+1)"))
    compare(read_answer(r"(1, \infty)"), read_answer("2x > 2"))
    compare(read_answer("2x + y = 1"), read_answer("y = 1 - 2x"))
    logger.disabled = False


_warm_up()
