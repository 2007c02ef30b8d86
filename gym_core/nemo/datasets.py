"""The task files that the `datasets` of a server block name, and the `prepare.py` scripts that make them."""

import json
import logging
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gym_core.config.settings import Settings
from gym_core.contracts.component import configure
from gym_core.contracts.environment import Environment, HostedEnvironment
from gym_core.errors import GymError
from gym_core.files import cache_folder
from gym_core.masking import scrub
from gym_core.nemo.blocks import Dataset
from gym_core.nemo.instances import NEMO_SERVER
from gym_core.nemo.layout import FOLDERS
from gym_core.plan.environments import load_class
from gym_core.registry.catalog import Catalog
from gym_core.roots import find_file

log = logging.getLogger(__name__)

_LACKS_A_MODULE = 75
# A venv with NeMo Gym has its own copy of each script, which would write its file there. So the roots' copies win.
_RUNNER = f"""
import importlib, json, os, sys, traceback, types
orders, result = json.load(sys.stdin), sys.argv.pop()
sys.path[:0] = orders["path"]
for name in sorted(set(orders["packages"])):
    sys.modules[name] = package = types.ModuleType(name)
    if "." in name:
        above, _, last = name.rpartition(".")
        setattr(importlib.import_module(above), last, package)
    package.__path__ = [os.path.join(folder, *name.split(".")) for folder in orders["roots"] + sys.path]
try:
    written = importlib.import_module(orders["module"]).prepare(**orders["arguments"])
except ModuleNotFoundError:
    traceback.print_exc()
    sys.exit({_LACKS_A_MODULE})
with open(result, "w") as file:
    file.write(str(written))
"""


def located(dataset: Dataset, roots: Sequence[Path]) -> Path | None:
    path = Path(dataset.jsonl_fpath).expanduser()
    return next((root / path for root in roots if (root / path).is_file()), None)


def task_file(dataset: Dataset, catalog: Catalog, settings: Settings) -> Path:
    """A file that is not there is prepared first, if it has a script."""
    if path := located(dataset, catalog.roots):
        return path
    if dataset.prepare_script:
        return run_script(dataset, catalog, settings)
    raise GymError(f"The dataset '{dataset.name}' has no file {dataset.jsonl_fpath} under any search root.")


def run_script(dataset: Dataset, catalog: Catalog, settings: Settings) -> Path:
    """It runs in the root that holds it: on our Python, or on one with NeMo Gym if ours lacks what it imports."""
    name, roots = Path(dataset.prepare_script or ""), catalog.roots
    script = find_file(name, roots, "prepare script").absolute()
    root = script.parent if name.is_absolute() or ".." in name.parts else script.parents[len(name.parts) - 1]
    module = ".".join(script.relative_to(root).with_suffix("").parts)
    searched = list(dict.fromkeys([root, *roots.importable()]))
    # The packages beside an installed NeMo Gym belong to another Python.
    plain = [str(one) for one in searched if not (one / "nemo_gym").is_dir()]
    bare = [one for one in script.relative_to(root).parents[:-1] if not (root / one / "__init__.py").exists()]
    packages = [*FOLDERS.values(), *(".".join(one.parts) for one in bare)]
    orders = {"module": module, "arguments": settings.prepare_script_args, "path": plain, "packages": packages}
    log.info("Preparing '%s' with %s", dataset.name, name)
    status = _LACKS_A_MODULE
    if str(root) in plain and not dataset.prepare_dependencies:
        status, output, returned = _run(sys.executable, root, orders | {"roots": plain})
    if status == _LACKS_A_MODULE:
        python = _with_nemo_gym(dataset.prepare_dependencies or [], catalog, settings)
        status, output, returned = _run(python, root, orders | {"roots": list(map(str, searched))})
    if status:
        advice = "\nList what it imports under the dataset's prepare_dependencies." * (status == _LACKS_A_MODULE)
        raise GymError(f"{name} failed:\n  " + "\n  ".join(scrub(output).splitlines()[-8:]) + advice)
    written = root / returned
    if not (written.is_file() and written.resolve() in [(one / dataset.jsonl_fpath).resolve() for one in roots]):
        raise GymError(f"prepare() in {name} must write {dataset.jsonl_fpath} and return its path, not {returned}.")
    return written


def _run(python: str | Path, root: Path, orders: Mapping[str, Any]) -> tuple[int, str, str]:
    """The exit status, what was printed, and what `prepare()` returned."""
    with tempfile.NamedTemporaryFile("r") as result:
        done = subprocess.run(
            [python, "-P", "-c", _RUNNER, result.name],
            input=json.dumps(orders),
            cwd=root,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )
        log.debug("%s", done.stdout)
        return done.returncode, done.stdout, result.read()


def _with_nemo_gym(dependencies: Sequence[str], catalog: Catalog, settings: Settings) -> Path:
    kind = load_class(catalog.find(NEMO_SERVER, "environments"), Environment)
    assert issubclass(kind, HostedEnvironment)
    host = kind._create(configure(kind, {"roots": catalog.roots.importable()}, NEMO_SERVER))
    return host.python(cache_folder(settings.cache_dir).resolve(), dependencies)
