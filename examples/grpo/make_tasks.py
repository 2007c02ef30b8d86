"""Writes train.jsonl and held_out.jsonl. Each task is a sentence to turn into JSON."""

import json
import random
from pathlib import Path

# A sentence, the keys of its word and its number, the words, and the numbers.
KINDS = [
    (
        "{} is {}.",
        ("name", "age"),
        "Anna Omar Lucy Peter Mei Carlos Ingrid Tom Priya Hugo Sara Kofi Elena Jack Noor Ivan Rosa Ben Yuki Paul",
        range(18, 90),
    ),
    (
        "{} scored {}.",
        ("team", "points"),
        "Spain Kenya Japan Brazil Norway India Peru Egypt Canada Italy Ghana Chile Poland Nepal Cuba France",
        range(2, 99),
    ),
    (
        "The {} costs {}.",
        ("item", "price"),
        "lamp chair book kettle coat clock table pen bag mirror rug hat drum vase rope knife shirt bowl tent fan",
        range(2, 99),
    ),
    (
        "It is {1} degrees in {0}.",
        ("city", "degrees"),
        "Oslo Rome Lima Cairo Paris Delhi Tokyo Berlin Madrid Seoul Dublin Vienna Boston Sydney Athens Lagos",
        range(2, 42),
    ),
]


def tasks(held_out):
    """Every fourth word and number is held out."""
    for sentence, keys, words, numbers in KINDS:
        for place, word in enumerate(words.split()):
            for number in numbers:
                if (place % 4 == 0) == (number % 4 == 0) == held_out:
                    question = f"Convert to JSON with keys {keys[0]} and {keys[1]}: {sentence.format(word, number)}"
                    yield {
                        "input": [
                            {"role": "system", "content": "Reply with JSON only."},
                            {"role": "user", "content": question},
                        ],
                        "schema": {"type": "object"},
                        "answer": dict(zip(keys, (word, number), strict=True)),
                    }


if __name__ == "__main__":
    for name, held_out, count in (("train.jsonl", False, 1000), ("held_out.jsonl", True, 200)):
        rows = random.Random(0).sample(list(tasks(held_out)), count)
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
