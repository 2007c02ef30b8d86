"""Task rows from a child process, which keeps the library's printing, global seeds and import out of the run."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gym_core import GymError


def generate(
    generators: Sequence[str], options: Mapping[str, Any], seed: int, split: str, size: int
) -> Iterator[dict[str, Any]]:
    """Yield up to `size` rows, from each generator in turn. A larger size gives the same rows and then more."""
    order = json.dumps({"generators": generators, "options": options, "seed": seed, "split": split, "size": size})
    # Some generators iterate over sets of strings, whose order follows the hash seed.
    paths = os.pathsep.join(str(Path(one).resolve()) for one in sys.path)
    variables = os.environ | {"PYTHONHASHSEED": "0", "PYTHONPATH": paths}
    command = [sys.executable, "-m", "gym_reasoning.producer", order]
    with (
        tempfile.TemporaryDirectory() as folder,
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, env=variables, cwd=folder
        ) as child,
    ):
        assert child.stdout
        try:
            yield from map(json.loads, child.stdout)
            if status := child.wait():
                log.seek(0)
                said = log.read().decode(errors="replace").strip().rpartition("\n")[2]
                raise GymError(f"reasoning-gym could not generate the tasks (status {status}). {said}")
        finally:
            child.kill()
