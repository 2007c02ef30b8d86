"""The program whose source is sent into the sandbox, where it runs BFCL's simulators and checker.

Its arguments are the sizes of the zip files with which its input starts. It imports from those, and says `null`. It
then answers each line of JSON with another.
"""

import importlib
import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

_LONGEST_RESULT = 1 << 20

for _name in ("copy", "datetime", "decimal", "inspect", "random", "subprocess", "zipimport", "zlib"):
    importlib.import_module(_name)  # BFCL's code needs these, and a warm process then loads them once for a whole run.


def run(checker: Any, entry: dict[str, Any], calls: list[str]) -> list[str]:
    """Run calls on this process's simulators, and return their results."""
    results, _ = checker.execute_multi_turn_func_call(
        calls, entry["initial_config"], entry["involved_classes"], "model", entry["id"], "long_context" in entry["id"]
    )
    return [result[:_LONGEST_RESULT] for result in results]


def check(checker: Any, entry: dict[str, Any], turns: list[list[str]], gold: list[list[str]]) -> list[str] | None:
    """Return the type and the message of the checker's objection, or None if it has none."""
    steps = [[calls] if calls else [] for calls in turns]  # The checker joins a turn's steps.
    verdict = checker.multi_turn_checker(steps, gold, entry, entry["id"].rpartition("_")[0], "model")
    return None if verdict["valid"] else [verdict["error_type"].removeprefix("multi_turn:"), verdict["error_message"]]


def main() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    warnings.simplefilter("ignore")
    for number, size in enumerate(sys.argv[1:]):
        archive = Path(f"{number}.zip").absolute()
        archive.write_bytes(requests.read(int(size)))
        sys.path.insert(0, str(archive))
    checker = importlib.import_module("bfcl_eval.eval_checker.multi_turn_eval.multi_turn_checker")
    print("null", file=answers, flush=True)
    for line in requests:
        action, *arguments = json.loads(line)
        try:
            answer = {"result": (run if action == "run" else check)(checker, *arguments)}
        except Exception as error:
            answer = {"error": [f"{type(error).__name__}: {error}"[:500]]}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
