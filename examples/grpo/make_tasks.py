"""Writes train.jsonl and held_out.jsonl. Each task is a sentence to turn into JSON."""

import itertools
import json
import random
from pathlib import Path

NAMES = "Anna Omar Lucy Peter Mei Carlos Ingrid Tom Priya Hugo Sara Kofi Elena Jack Noor Ivan Rosa Ben Yuki Paul"
TEAMS = "Spain Kenya Japan Brazil Norway India Peru Egypt Canada Italy Ghana Chile Poland Nepal Cuba France"
ITEMS = "lamp chair book kettle coat clock table pen bag mirror rug hat drum vase rope knife shirt bowl tent fan"
CITIES = "Oslo Rome Lima Cairo Paris Delhi Tokyo Berlin Madrid Seoul Dublin Vienna Boston Sydney Athens Lagos"
PRICES = range(18, 90)

# Each sentence, with the values that each of its keys can have.
KINDS = {
    "{name} paid {price} for the {item}.": {"name": NAMES.split(), "item": ITEMS.split(), "price": PRICES},
    "The {item} in {city} costs {price}.": {"item": ITEMS.split(), "city": CITIES.split(), "price": PRICES},
    "{player} plays for {team}.": {"player": NAMES.split(), "team": TEAMS.split()},
    "{person} flew to {destination}.": {"person": NAMES.split(), "destination": CITIES.split()},
}


def tasks(sentence, held_out):
    """Return the tasks of one sentence. Every third word and number is held out."""
    keys = list(KINDS[sentence])
    values = [
        [one for at, one in enumerate(choices) if (at % 3 == 0) == held_out] for choices in KINDS[sentence].values()
    ]
    rows = []
    for chosen in itertools.product(*values):
        answer = dict(zip(keys, chosen, strict=True))
        question = f"Convert to JSON with keys {', '.join(keys[:-1])} and {keys[-1]}: {sentence.format(**answer)}"
        messages = [{"role": "system", "content": "Reply with JSON only."}, {"role": "user", "content": question}]
        rows.append({"input": messages, "schema": {"type": "object"}, "answer": answer})
    return rows


if __name__ == "__main__":
    for name, held_out, count in (("train.jsonl", False, 130), ("held_out.jsonl", True, 40)):
        rows = [row for sentence in KINDS for row in random.Random(0).sample(tasks(sentence, held_out), count)]
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in rows))
