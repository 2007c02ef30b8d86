"""Measure how the CPU time of each parser grows when a reply is ten times as long.

    python perf/parsers.py [PARSER ...]

Each parser reads its usual reply and every awkward one, at 4,000 and at 40,000 characters. Linear work gives a ratio
of 10, and quadratic work 100. Exits 1 if a ratio is above 20 each time that it is measured.
"""

import contextlib
import gc
import json
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gym_core import ToolCall, from_chat_completion
from gym_core.answers import extract_boxed, extract_choice, extract_code, extract_math, extract_tag
from gym_core.reasoning import split_reasoning
from gym_games import InvalidMove, read_move
from gym_judge import read_verdict
from gym_judge.fencing import disarm
from gym_plugins.environments.calculator.answers import final_number
from gym_plugins.environments.code.outputs import same_output
from gym_plugins.environments.exact_match.extraction import readings_of
from gym_plugins.environments.helpdesk.rule_user import topics_asked
from gym_plugins.environments.instruction_following import ifeval, iftrain
from gym_plugins.environments.math.grading import compare
from gym_plugins.environments.math_with_judge.environment import last_box
from gym_plugins.environments.multiple_choice import mcqa_rules
from gym_plugins.environments.reasoning.preset import find_answer
from gym_plugins.environments.reasoning.rules import decide
from gym_plugins.environments.structured_outputs.grading import grade
from gym_plugins.models.anthropic import reply as anthropic
from gym_plugins.models.local.calls import split_calls

SIZE = 4_000
MOST_RATIO = 20
TRIES = 5
NOISE_SECONDS = 0.002
"""A long reply that takes less is not judged: quadratic work on it takes longer, and caches decide the ratio."""

Shape = tuple[str, ...]
"""The parts of a reply. Every second one is repeated to make it long, with `#N` as the number of the repetition."""

PROSE = ("", "Step #N. She has 3 boxes of 12 pens, so $3 \\times 12 = 36$ pens.\n", "The answer is \\boxed{36}.")
CODE = ("Here it is:\n```python\n", "def f#N(x):\n    return x + 1\n\n", "```\nThat is all.")
CALLS = ("", '<tool_call>\n{"name": "f", "arguments": {"x": #N}}\n</tool_call>\n', "")
DOCUMENTS = {
    "json": ("[", '{"x": #N}, ', '{"x": 1}]'),
    "yaml": ("", "- x: #N\n", ""),
    "toml": ("", "[[rows]]\nx = #N\n", ""),
    "xml": ("<rows>", "<item><x>#N</x></item>", "</rows>"),
    "csv": ("x,y\n", "#N,a\n", ""),
}

RUNS = ["1", "1,", "1.", "1 + ", "1:", " ", "\n", " \n", "\\", "a", "a ", "a.", "A ", "*", "`", "$", '"', "-", ". "]
UNCLOSED = ["{", "[", "(", "<", "\\boxed{", "\\text{", "\\(", "<a>", "<answer>", "<think>", "```a\n", '{"a":', "- "]
MARKERS = ["Answer: A ", "The answer is 1. ", "\\boxed{#N} or ", "</think>", "```\nx\n```\n", "[[YES]] ", "Verdict: "]
MARKERS += ["<action>", "<tool_call>", "<tool_call><function=f><parameter=x>", "[TOOL_CALLS]", "which order? "]
AWKWARD: list[Shape] = [
    *(("", unit, "") for unit in (*RUNS, *UNCLOSED, *MARKERS)),
    *(("Answer: \\boxed{", unit, "!}") for unit in ("1", " ", "\\", "{")),
    *(("x = ", unit, "") for unit in ("1", "[")),
    *(("", opener, "1", closer) for opener, closer in ((r"\boxed{", "}"), ("[", "]"), ("<answer>", "</answer>"))),
    ("", "a.", "a = 1"),
]

TOOLS = [{"function": {"name": "f", "parameters": {"properties": {"x": {"type": "integer"}}}}}]
SCHEMA = {"uniqueItems": True, "items": {"properties": {"x": {"type": "integer"}}}}
OPTIONS = {"A": "red", "B": "green"}
LABELS = ("YES", "NO")
PUZZLES = ("countdown", "fraction_simplification", "knights_knaves", "number_sorting", "rush_hour", "time_intervals")


def instructions(text: str) -> None:
    """The checkers that do more than search for a word. The language detector reads only a text's start."""
    ifeval.number_sentences(text, "at least", 1)
    ifeval.capital_word_frequency(text, "at least", 1)
    ifeval.nth_paragraph_first_word(text, 1, 1, "a")
    ifeval.number_placeholders(text, 1)
    ifeval.number_highlighted_sections(text, 1)
    ifeval.json_format(text)
    ifeval.title(text)
    iftrain.repeat_phrase(text, "a b c", 2)
    iftrain.same_start_and_end(text)


def puzzles(text: str) -> None:
    for name in PUZZLES:
        decide(find_answer(text), {"answer": "1", "metadata": {"source_dataset": name, "numbers": [1]}})


def mcqa(text: str) -> None:
    for mode in ("lenient_boxed", "lenient_answer_colon", "lenient_answer_colon_md"):
        mcqa_rules.by_mode(mode, text, OPTIONS, "Answer")


def move(text: str) -> None:
    with contextlib.suppress(InvalidMove):
        read_move(text)


def arguments(text: str) -> None:
    with contextlib.suppress(ValueError):
        ToolCall("f", text).parse()


def server_replies(text: str) -> None:
    """As one text, and as a block for each line."""
    from_chat_completion({"choices": [{"message": {"content": text}}]})
    anthropic.to_response({"content": [{"type": "text", "text": line} for line in text.splitlines(keepends=True)]})


def parsers() -> Iterator[tuple[str, Callable[[str], Any], Shape]]:
    """Each with its usual reply."""
    yield "reasoning", split_reasoning, ("<think>", PROSE[1], "</think>36")
    yield "extract_boxed", extract_boxed, PROSE
    yield "extract_tag", extract_tag, PROSE
    yield "extract_choice", partial(extract_choice, choices=list(OPTIONS.values())), PROSE
    for language in ("python", "sql", "json"):
        yield f"extract_code/{language}", partial(extract_code, language=language), CODE
    yield "math", lambda text: compare(extract_math(text), "x"), PROSE
    yield "math_with_judge", last_box, PROSE
    yield "calculator", partial(final_number, given=set(), subtotals=set()), PROSE
    yield "exact_match", readings_of, PROSE
    yield "mcqa", mcqa, PROSE
    yield "instruction_following", instructions, PROSE
    yield "judge/verdict", partial(read_verdict, labels=LABELS), PROSE
    yield "judge/candidate", partial(disarm, labels=LABELS), PROSE
    yield "reasoning_gym", puzzles, PROSE
    yield "games", move, PROSE
    yield "helpdesk", topics_asked, PROSE
    yield "code/output", lambda text: same_output(text, text.replace("1", "1.0"), 1e-6), PROSE
    for format, usual in DOCUMENTS.items():
        yield f"structured/{format}", partial(grade, format=format, schema=SCHEMA, answer=None, bare=False), usual
    yield "local/calls", partial(split_calls, tools=TOOLS), CALLS
    yield "tool_arguments", arguments, ("{", '"x#N": 1, ', '"x": 1}')
    yield "server_replies", server_replies, PROSE


def written(shape: Shape, size: int) -> str:
    numbers = range(1000, 1000 + size // len("".join(shape[1::2]).replace("#N", "1000")))
    return "".join(
        "".join(part.replace("#N", str(number)) for number in numbers) if place % 2 else part
        for place, part in enumerate(shape)
    )


def seconds(parse: Callable[[str], Any], text: str) -> float:
    start = time.process_time()
    parse(text)
    return time.process_time() - start


def growth(parse: Callable[[str], Any], short: str, long: str) -> tuple[float, float]:
    """The ratio, and the seconds for the long text. A high ratio is measured again, and the least times count."""
    less = more = float("inf")
    for _ in range(TRIES):
        less, more = min(less, seconds(parse, short)), min(more, seconds(parse, long))
        if more < NOISE_SECONDS or more / less < 12 or more > 1:
            break
    return more / less, more


def main() -> int:
    gc.disable()  # A collection would be charged to whichever call it falls in.
    texts = {shape: (written(shape, SIZE), written(shape, 10 * SIZE)) for shape in AWKWARD}
    failed = False
    print(f"{len(AWKWARD)} awkward replies. Ratios are of CPU time, and times are for {10 * SIZE:,} characters.")
    print(f"{'parser':22} {'usual':>5} {'ms':>6}  {'worst':>5} {'slowest, ms':>11}  worst reply")
    for name, parse, usual in parsers():
        if sys.argv[1:] and name.partition("/")[0] not in sys.argv[1:]:
            continue
        short, long = written(usual, SIZE), written(usual, 10 * SIZE)
        less, more = (min(seconds(parse, text) for _ in range(3)) for text in (short, long))
        measured = {shape: growth(parse, *pair) for shape, pair in texts.items()} | {usual: (more / less, more)}
        judged = {shape: ratio for shape, (ratio, spent) in measured.items() if spent >= NOISE_SECONDS}
        slowest = max(spent for _, spent in measured.values())
        worst = max(judged, key=judged.__getitem__, default=None)
        ratio, reply = (f"{judged[worst]:.1f}", json.dumps(worst)[:60]) if worst else ("-", "")
        print(f"{name:22} {more / less:5.1f} {more * 1e3:6.2f}  {ratio:>5} {slowest * 1e3:11.1f}  {reply}", flush=True)
        for shape in (shape for shape in judged if judged[shape] > MOST_RATIO):
            failed = True
            print(f"  above {MOST_RATIO}: {judged[shape]:.0f} on {json.dumps(shape)}")
        gc.collect()
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
