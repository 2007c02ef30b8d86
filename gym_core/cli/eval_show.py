"""`gym eval show`."""

from collections.abc import Iterable, Iterator
from typing import Any

from gym_core.cli.parser import Call
from gym_core.cli.terminal import show, show_json
from gym_core.results.damage import blaming
from gym_core.store.stored import StoredRun
from gym_core.view.choosing import choose
from gym_core.view.transcript import transcript

_MOST_REPEATS = 32
_LONGEST_FIELD = 300


def run(call: Call) -> int:
    keywords = call.keywords
    stored = StoredRun(call.stored_run())
    with blaming([stored]):
        choice = choose(stored, keywords.get("task"), keywords.get("repeat"), bool(keywords.get("failed")))
        shown = transcript(stored, choice.row, stored.task_id(choice.row))
    if call.json:
        show_json(shown)
    else:
        show("\n".join(_lines(shown, choice.repeats)))
    return 0


def _lines(shown: dict[str, Any], repeats: dict[int, float | str]) -> Iterator[str]:
    yield _one_line(f"{shown['environment']}, task {shown['task']} ({shown['task_id']}), repeat {shown['repeat']}")
    for step in shown["steps"]:
        yield ""
        yield f"[{_one_line(' '.join((step['kind'], step['name'])))}]"
        yield from _indented("\n".join([step["text"], *["(an image)"] * len(step["images"])]))
    yield ""
    if failure := shown["failure"]:
        yield "[failure]"
        yield from _indented(failure["traceback"] or failure["message"])
        yield ""
    facts = [(_one_line(name), _one_line(text)) for name, text in _facts(shown, repeats)]
    width = min(24, max(len(name) for name, _ in facts))
    yield from (f"{name:<{width}}  {text}" for name, text in facts)


def _facts(shown: dict[str, Any], repeats: dict[int, float | str]) -> Iterable[tuple[str, str]]:
    why_not = {"failed": f"none: it failed ({shown['cause']})", "masked": "none: its verdict is masked"}
    yield "reward", why_not.get(shown["outcome"]) or _reward(shown["reward"])
    if shown["extracts"]:
        yield "extracted", "(no answer found)" if shown["extracted"] is None else shown["extracted"]
    if shown["expected"] is not None:
        yield "expected", shown["expected"]
    yield from ((name, text) for name, text in shown["details"] if name != "expected_answer")
    yield "ended by", shown["stop_reason"]
    if shown["input_tokens"] or shown["output_tokens"]:
        yield "tokens", f"{shown['input_tokens']:,} in, {shown['output_tokens'] or 0:,} out"
    if shown["seconds"]:
        yield "seconds", ", ".join(f"{phase} {seconds:.2f}" for phase, seconds in shown["seconds"].items())
    if len(repeats) > 1:
        first = [f"{number}: {_reward(reward)}" for number, reward in list(repeats.items())[:_MOST_REPEATS]]
        yield "all repeats", ", ".join(first + ["..."] * (len(repeats) > _MOST_REPEATS))


def _reward(reward: float | str) -> str:
    return reward if isinstance(reward, str) else f"{reward:g}"


def _indented(text: str) -> list[str]:
    """So that no line of a model's can pass for a heading or a verdict of ours."""
    return [f"  {line}".rstrip() for line in text.strip("\n").replace("\r\n", "\n").split("\n")]


def _one_line(text: str) -> str:
    """The end is kept too, since that is where a traceback gives its cause."""
    line, half = " ".join(text.split()), _LONGEST_FIELD // 2 - 3
    return line if len(line) <= _LONGEST_FIELD else f"{line[:half]} ... {line[-half:]}"
