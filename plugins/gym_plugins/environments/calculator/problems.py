"""An endless, seeded supply of word problems."""

from collections.abc import Callable, Iterator
from itertools import cycle
from random import Random
from typing import Any

INSTRUCTION = "Use the calculator, then give the answer as one number."

# Each entry is a question, and a function that computes its subtotal and its answer.
TEMPLATES: tuple[tuple[str, Callable[[int, int, int], tuple[int, int]]], ...] = (
    (
        "A depot has {a} crates with {b} bolts in each crate, and {c} loose bolts. How many bolts is that in all?",
        lambda a, b, c: (a * b, a * b + c),
    ),
    (
        "A shop sells {a} laptops for ${b} each and then pays ${c} in rent. How many dollars are left?",
        lambda a, b, c: (a * b, a * b - c),
    ),
    (
        "A library has {a} books. Each book has {b} pages and each page has {c} words. How many words is that?",
        lambda a, b, c: (a * b, a * b * c),
    ),
    (
        "A cruise has {a} adults and {b} children on board. Each of them paid ${c}. How much did they pay in total?",
        lambda a, b, c: (a + b, (a + b) * c),
    ),
)


def problems(seed: str) -> Iterator[dict[str, Any]]:
    """Yield task rows without end, and never the same question twice."""
    random = Random(seed)
    seen = set()
    for template, solve in cycle(TEMPLATES):
        # `random()` is the only method of `Random` that gives the same values in every version of Python.
        a, b, c = (low + int(random.random() * 9 * low) for low in (1000, 100, 100))
        question = template.format(a=a, b=b, c=c)
        if question not in seen:
            seen.add(question)
            subtotal, answer = solve(a, b, c)
            yield {"input": f"{question} {INSTRUCTION}", "answer": answer, "subtotals": [subtotal]}
