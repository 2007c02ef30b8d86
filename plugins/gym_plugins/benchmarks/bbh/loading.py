"""Building tasks from BBH's task files and prompt files, with the prompts that its authors used."""

import gzip
import json
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from gym_core import GymError

_THINK = "A: Let's think step by step."


def chain_of_thought(files: Mapping[str, Path]) -> Iterator[dict[str, Any]]:
    return _tasks(files, lambda examples: examples, _THINK)


def direct(files: Mapping[str, Path]) -> Iterator[dict[str, Any]]:
    return _tasks(files, _answers_only, "A:")


def _tasks(files: Mapping[str, Path], adapt: Callable[[str], str], cue: str) -> Iterator[dict[str, Any]]:
    for name in sorted(PurePosixPath(path).stem for path in files if path.startswith("bbh/")):
        prompt_file = f"cot-prompts/{name}.txt"
        if prompt_file not in files:
            raise GymError(f"The source has bbh/{name}.json, but not its prompt, {prompt_file}.")
        examples = adapt(_read(files[prompt_file]).split("\n-----\n", 1)[-1].strip())  # The canary comes first.
        data = json.loads(_read(files[f"bbh/{name}.json"]))
        for number, row in enumerate(data["examples"]):
            yield {
                "input": f"{examples}\n\nQ: {row['input']}\n{cue}",
                "question": row["input"],
                "answer": row["target"],
                "subject": name,
                "id": f"{name}/{number}",
                "canary": data["canary"],
            }


def _answers_only(examples: str) -> str:
    """Return the worked examples with their reasoning removed. BBH has no prompt files of this form."""
    description, *shots = examples.split("\n\nQ: ")
    for shot in shots:
        question, _, working = shot.partition(_THINK)
        answer = working.rpartition("the answer is")[2].strip().removesuffix(".")
        description += f"\n\nQ: {question}A: {answer}"
    return description


def _read(path: Path) -> str:
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).decode().replace("\r\n", "\n")
