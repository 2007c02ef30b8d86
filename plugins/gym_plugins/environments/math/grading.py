"""Grade a text against a reference answer."""

from gym_core import Verdict, WorkerKilled, run_killable
from gym_core.answers import extract_math
from gym_plugins.environments.math.answer import Term, as_list, read_answer, write_answer
from gym_plugins.environments.math.matching import matches
from gym_plugins.environments.math.number import in_asked_scale


class _NeedsAlgebra(Exception):
    pass


async def grade(text: str, reference: str, *, timeout: float, finished: bool = True, question: str = "") -> Verdict:
    """Return a reward of 1 if the text's final answer equals the reference, and 0 if not.

    `finished` is false for a text that was cut short. Raises `ValueError` if the answer cannot be judged because the
    reference is unreadable or takes too long.
    """
    wanted, answer = _read(reference, extract_math(text, finished=finished), question)
    killed = False
    try:
        correct = await _equal(reference, wanted, answer, timeout)
    except WorkerKilled:
        correct, killed = False, True
    return Verdict(correct, details={"extracted_answer": write_answer(answer) or None, "grader_killed": killed})


def _read(reference: str, stated: list[str], question: str) -> tuple[list[Term], list[Term]]:
    """Return the terms of the reference and of the answer. If one is a list, both are read as lists where possible."""
    references = extract_math(reference) if r"\boxed" in reference else [reference]
    references, stated = in_asked_scale(references, question), in_asked_scale(stated, question)
    wanted, answer = read_answer(*references), read_answer(*stated)
    if not wanted:
        raise ValueError(f"The reference answer {reference!r} is empty.")
    if len(wanted) > 1 or len(answer) > 1:
        return read_answer(*map(as_list, references)), read_answer(*map(as_list, stated))
    return wanted, answer


async def _equal(reference: str, wanted: list[Term], answer: list[Term], timeout: float) -> bool:
    try:
        if matches(wanted, answer, _require_algebra):
            return True
    except _NeedsAlgebra:
        return await _compare(reference, wanted, answer, timeout)
    await _check_reference(reference, wanted, timeout)
    return False


async def _compare(reference: str, wanted: list[Term], answer: list[Term], timeout: float) -> bool:
    try:
        return bool(
            await run_killable("gym_plugins.environments.math.symbolic:compare", wanted, answer, timeout=timeout)
        )
    except WorkerKilled:
        await _check_reference(reference, wanted, timeout)
        raise


async def _check_reference(reference: str, wanted: list[Term], timeout: float) -> None:
    """Before an answer is called wrong, make sure that the reference is not to blame."""
    try:
        if any(term.formula for term in wanted):
            await run_killable("gym_plugins.environments.math.symbolic:check", wanted, timeout=timeout)
    except WorkerKilled as error:
        raise ValueError(f"The reference answer {reference!r} cannot be evaluated: {error}.") from None


def _require_algebra(reference: str, answer: str) -> bool:
    """Stand in for algebra in the main process, and signal that the comparison needs a worker."""
    raise _NeedsAlgebra
