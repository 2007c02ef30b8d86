"""Comparing two answers term by term. Formulas that need algebra are left to a function that the caller gives."""

import re
from collections.abc import Callable, Sequence
from fractions import Fraction

from gym_plugins.environments.math.answer import Term, read_term
from gym_plugins.environments.math.notation import enclosed, split, unwrap

Algebra = Callable[[str, str], bool]
"""A function that says whether two formulas are equal. The reference's formula comes first."""

_NAMED_QUANTITY = re.compile(r"(?:[a-z](?:\+[a-z])+|\|[A-Z]{1,2}\|)=(.+)")
_COLUMN = re.compile(r"\\begin\{([pb]matrix)\}([^&]*)\\end\{\1\}")


def matches(reference: Sequence[Term], answer: Sequence[Term], algebra: Algebra) -> bool:
    """Return True if the answer has all the reference's terms and no other. `algebra` is called only where needed."""
    if len(reference) == 1:
        if _is_assignment_list(answer) and (point := _sequence(reference[0].value)):
            return point[0] == "()" and _in_order(point[1], answer, algebra)
        return bool(answer) and all(_same(reference[0], term, algebra) for term in answer)
    if _is_assignment_list(reference) and not _is_assignment_list(answer):
        point = _sequence(answer[0].value) if len(answer) == 1 else None
        return _in_order(reference, point[1] if point else answer, algebra)
    if len(reference) != len(answer):
        return False
    unmatched = list(answer)
    for wanted in reference:
        unmatched.sort(key=lambda term: term != wanted)  # An identical term saves asking algebra about the others.
        found = next((term for term in unmatched if _same(wanted, term, algebra)), None)
        if found is None:
            return False
        unmatched.remove(found)
    return True


def _same(reference: Term, answer: Term, algebra: Algebra) -> bool:
    if reference.unit and answer.unit and reference.unit != answer.unit:
        return False
    if reference.name and answer.name and reference.name.lower() != answer.name.lower():
        both_formulas = reference.formula and answer.formula
        return both_formulas and algebra(_equation(reference), _equation(answer))
    if reference.value == answer.value or (answer.option and reference.value == answer.option):
        return True
    if reference.textual or answer.textual:
        return _letters(reference) == _letters(answer)
    if reference.number is not None and answer.number is not None:
        return reference.percent != answer.percent and bool(_possible_values(reference) & _possible_values(answer))
    if reference.number is not None and not reference.name and (total := _NAMED_QUANTITY.fullmatch(answer.value)):
        return _same(reference, read_term(total[1]), algebra)  # As in "find m + n".
    wanted, given = _sequence(reference.value), _sequence(answer.value)
    if wanted and given:
        return wanted[0] == given[0] and _in_order(wanted[1], given[1], algebra)
    if reference.formula and "=" in reference.value + answer.value:  # "2x = 10" is not yet the answer "x = 5".
        return algebra(_equation(reference), _equation(answer))
    return algebra(reference.value, answer.value)


def _in_order(reference: Sequence[Term], answer: Sequence[Term], algebra: Algebra) -> bool:
    return len(reference) == len(answer) and all(_same(*pair, algebra) for pair in zip(reference, answer, strict=True))


def _is_assignment_list(terms: Sequence[Term]) -> bool:
    """Return True if each term has a variable of its own, as in `x = 1, y = 2`. `x_1, x_2` are roots in any order."""
    variables = {term.name.partition("_")[0] for term in terms if term.name}
    return len(variables) == len(terms) > 1


def _sequence(value: str) -> tuple[str, list[Term]] | None:
    """Return the brackets and entries of a point, an interval or a column vector, or None for anything else."""
    if column := _COLUMN.fullmatch(value):
        brackets, entries = "()", [entry for entry in split(column[2], r"\\\\") if entry]
    elif (parts := enclosed(value)) and parts[0] in ("(", "["):
        brackets, entries = parts[0] + parts[2], split(parts[1], ",")
    else:
        return None
    return (brackets, [read_term(unwrap(entry)) for entry in entries]) if len(entries) > 1 else None


def _possible_values(term: Term) -> set[Fraction]:
    """Return the values that a number may stand for.

    A percentage is its number when the question asks "what percent", and a hundredth of it otherwise.
    """
    assert term.number is not None
    return {term.number, term.number / 100} if term.percent else {term.number}


def _equation(term: Term) -> str:
    return f"{term.name}={term.value}" if term.name else term.value


def _letters(term: Term) -> str:
    return re.sub(r"\s|(?<=[^\W\d])\.", "", term.value.casefold())
