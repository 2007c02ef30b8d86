"""Keeping one grader in one run: noticing on a resume that an environment's code has changed, and regrading."""

import ast
import asyncio
import contextlib
import functools
import hashlib
import importlib.util
import inspect
import itertools
import linecache
import os
import re
import shlex
import shutil
import sys
from array import array
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import BinaryIO

from gym_core import jsonio
from gym_core.contracts.environment import Environment
from gym_core.episode.regrading import Regrade
from gym_core.episode.stalls import Watchdog
from gym_core.episode.threads import Threads
from gym_core.errors import GymError
from gym_core.files import replacing
from gym_core.plan.environments import Selection
from gym_core.plan.plan import Plan
from gym_core.run.scheduler import Breaker, Outcome, Scheduler
from gym_core.schema.rollout import Rollout
from gym_core.store.files import Journal, recover
from gym_core.store.record import Record, now
from gym_core.store.rows import META, StoredRow, from_row, response_as_graded
from gym_core.store.writer import AFRESH, Job, Writer, damaged_row

_IMPORT = re.compile(rb"^[ \t]*(?:from (\w[\w.]*)|import (\w[\w., ]*))", re.MULTILINE)
_TEST = re.compile(rb"^(?:async )?def test_|^import pytest", re.MULTILINE)
_CORE = Path(__file__).parent.parent


def code_checksum(plan: Plan, selection: Selection) -> str:
    """Return a checksum of an environment's own code. It does not depend on where that code lies."""
    digest, roots = hashlib.sha256(), set[Path]()
    for base in selection.environment.__mro__:
        if issubclass(base, Environment) and not base.__module__.startswith("gym_core."):
            if selection.entries and (places := _places(base.__module__)):
                roots |= places
            else:  # The script or notebook of a class that was given in Python holds much else besides.
                digest.update(repr(list(_compiled(vars(base).values(), set(), roots))).encode())
    for entry in selection.entries:
        if (folder := entry.plugin.folder) and selection.placement == "venv" and entry.get("target"):
            top = re.split(r"[.:]", entry.get("target"))[0]
            if top in (folder.name, "gym_plugins"):
                roots.add(folder)
            else:
                roots.update(filter(Path.exists, (folder / top, folder / f"{top}.py")))
    if selection.placement == "hosted" and (folder := getattr(plan.workloads[selection.name].config, "folder", None)):
        roots |= set(Path(folder).glob("*.py"))
    for content in sorted(_sources(roots)):
        digest.update(content)
    return digest.hexdigest()[:16]


def _places(module: str) -> set[Path]:
    """Return the file or the folders of the top-level package of a module, or of its built-in plugin."""
    parts = module.split(".")
    try:
        spec = importlib.util.find_spec(".".join(parts[:3]) if parts[0] == "gym_plugins" else parts[0])
    except (ImportError, ValueError):
        return set()
    if spec is None:
        return set()
    return set(
        map(Path, spec.submodule_search_locations or ([spec.origin] if spec.has_location and spec.origin else []))
    )


def _own_places(module: str, neighbours: Path) -> set[Path]:
    """Return the places of a module if it is a plugin, or lies in this folder and that is no site-packages."""
    if module.startswith("gym_core"):
        return {_CORE / "answers"} if module.startswith("gym_core.answers") else set()
    if module.partition(".")[0] in sys.stdlib_module_names:
        return set()
    if module.startswith("gym_"):
        return _places(module)
    return (
        set() if neighbours.name.endswith("-packages") else {one for one in _places(module) if one.parent == neighbours}
    )


def _sources(roots: Collection[Path]) -> Iterator[bytes]:
    """Yield the Python files of these modules and packages, and of the neighbours and plugins that they import."""
    waiting, seen, asked = list(roots), set(roots), set[tuple[str, Path]]()
    while waiting:
        root = waiting.pop()
        for file in _python_files(root):
            if _TEST.search(content := file.read_bytes()) and file.name.startswith(("test_", "conftest")):
                continue
            yield content
            for package, listed in _IMPORT.findall(content):
                for name in re.findall(r"\w[\w.]*", (package or listed).decode()):
                    if (name, root.parent) not in asked:
                        asked.add((name, root.parent))
                        waiting += (imported := _own_places(name, root.parent) - seen)
                        seen |= imported


def _python_files(root: Path) -> Iterator[Path]:
    if root.suffix == ".py":
        yield root
    for folder, below, files in os.walk(root):
        below[:] = [name for name in below if name.isidentifier() and not Path(folder, name, "pyvenv.cfg").exists()]
        yield from (Path(folder, name) for name in files if name.endswith(".py"))


def _compiled(values: Iterable[object], seen: set[int], roots: set[Path]) -> Iterator[object]:
    """Yield the code of these functions, of those that they call in their module, and of the constants that they use.

    A constant counts as it is written, since a program may change its value between two starts without being edited.
    The neighbouring modules that they use are added to `roots`.
    """
    for value in values:
        function = inspect.unwrap(value) if isinstance(value, FunctionType) else None
        if isinstance(function, FunctionType) and id(function) not in seen:
            seen.add(id(function))
            code = function.__code__
            yield from _instructions(code)
            written = _assignments("".join(linecache.getlines(code.co_filename)))
            yield [written.get(name) for name in code.co_names]
            for used in map(function.__globals__.get, code.co_names):
                module = used.__name__ if isinstance(used, ModuleType) else getattr(used, "__module__", None)
                if module == function.__module__:
                    yield from _compiled(vars(used).values() if isinstance(used, type) else [used], seen, roots)
                elif isinstance(module, str):
                    roots |= _own_places(module, Path(code.co_filename).absolute().parent)


@functools.lru_cache(maxsize=4)
def _assignments(source: str) -> dict[str, str]:
    """Return what is written for each name that a module assigns at its top level, or in a class there."""
    try:
        top = ast.parse(source).body
    except SyntaxError:
        return {}
    written = {}
    for node in (inner for one in top for inner in (one.body if isinstance(one, ast.ClassDef) else [one])):
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                written[ast.unparse(target)] = ast.unparse(node.value)
    return written


def _instructions(code: CodeType) -> Iterator[object]:
    yield code.co_code, code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)
        else:  # The order of a set differs between processes.
            yield sorted(map(repr, constant)) if isinstance(constant, frozenset) else constant


def changed_environments(plan: Plan, record: Record, earlier: Record) -> list[str]:
    """Return the environments whose code is not what graded the stored rollouts."""
    changed = []
    for selection in plan.selections:
        plugins = {entry.plugin.origin for entry in selection.entries if not entry.plugin.built_in}
        is_upgraded = any(earlier.versions.get(name) != record.versions.get(name) for name in plugins)
        checksum = record.code.get(selection.name)
        if is_upgraded or earlier.code.get(selection.name, checksum) != checksum:
            changed.append(selection.name)
    return changed


class StoredRegrading:
    """Grades a run's stored rollouts again, in place. The files change only once every rollout has been regraded."""

    def __init__(self, plan: Plan, writer: Writer, threads: Threads, changed: Collection[str]) -> None:
        self._plan, self._writer, self._threads, self._changed = plan, writer, threads, changed
        self._files = plan.files
        self._rows: dict[int, StoredRow] = {}
        """The stored rows that are being regraded, by position."""
        self._failures: list[bytes] = []
        self._regraded = self._moved = 0

    async def run(self, record: Record, earlier: Record, watchdog: Watchdog | None) -> str | None:
        """Regrade, note it in `record`, and return a sentence that says what moved. Raises `GymError` to refuse."""
        # A record that holds only what the user has just given needs no consent.
        is_as_given = record.settings | {"resume": True} == earlier.settings | {"resume": True}
        self._trust = " --trust-run" if is_as_given else ""
        files, names = self._files, ", ".join(f"'{name}'" for name in self._changed)
        if not (files.rollouts.exists() and files.rollouts.stat().st_size):
            return None
        with replacing(files.rollouts) as output, files.draft.open("rb") as inputs:

            async def finish(job: Job, outcome: Outcome) -> None:
                assert isinstance(outcome, Rollout)
                self._store(job, outcome, output)

            scheduler = Scheduler(self._jobs(inputs, output.write), self._episode, finish, Breaker(None))
            most = min(self._plan.settings.concurrency, self._plan.materializer.requested.total())
            await scheduler.run(most, [watchdog.beat()] if watchdog else [])
            if self._moved:
                kept = files.new_previous_folder() / files.rollouts.name
                await asyncio.to_thread(shutil.copyfile, files.rollouts, kept)
            with contextlib.closing(Journal(files.failures)) as failures:
                for line in self._failures:
                    failures.append(line)
        counts = {"regraded": self._regraded, "moved": self._moved}
        record.regrades.append({"at": now(), "versions_before": earlier.versions, "code_before": earlier.code} | counts)
        where = f" The earlier rows are in {kept}." if self._moved else ""
        return (
            f"The code of {names} had changed, so {self._regraded:,} stored rollouts were graded again, "
            f"and {self._moved:,} verdicts moved.{where}"
        )

    def _jobs(self, inputs: BinaryIO, keep: Callable[[bytes], object]) -> Iterator[Job]:
        offsets = array("q", itertools.accumulate(map(len, inputs), initial=0))
        for row in recover(self._files.rollouts, self._files.unreadable):
            position = self._writer.position_of(row, self._files.rollouts)
            if (name := row[META]["environment"]) not in self._changed:
                keep(jsonio.dump_line(row))
                continue
            if not self._plan.plays_episodes:
                raise GymError(f"Cannot resume {self._files.rollouts}: the code of '{name}' has changed. {AFRESH}")
            if roles := list(self._plan.services.casts.get(name, ())):
                raise self._refusal(name, f"would call the {roles[0]} model")
            self._rows[position] = row
            inputs.seek(offsets[position])
            yield Job(inputs.readline(), position, row.get("_ng_attempt_index", 0))

    def _episode(self, job: Job) -> Regrade:
        try:
            saved = from_row(self._rows[job.position])
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            raise damaged_row(self._files, self._rows[job.position], error) from error
        saved.response = response_as_graded(saved)
        workload = self._plan.workloads[saved.environment]
        return Regrade(job.line, saved, workload, self._plan.settings, self._threads, force=False, same_prompt=True)

    def _store(self, job: Job, rollout: Rollout, output: BinaryIO) -> None:
        stored = self._rows.pop(job.position)
        if rollout.failure and rollout.failure.type == "Diverged":
            if rollout.failure.stage == "setup":
                raise GymError(
                    f"Cannot resume {self._files.rollouts}: the code of '{rollout.environment}' has changed, and it "
                    f"now gives the model another opening or other tools. To regrade the stored rollouts all the same, "
                    f"run gym eval reverify on them. {AFRESH}"
                )
            advice = " Rollouts that diverge are then played again from there. --force grades them as they are."
            raise self._refusal(rollout.environment, f"is not possible here, since {rollout.failure.message}", advice)
        row = self._writer.row_of(job, rollout)
        self._regraded += 1
        self._moved += any(row.get(key) != stored.get(key) for key in ("reward", "mask_sample"))
        if rollout.failure:  # The resume that follows grades it once more, from these turns.
            self._failures.append(jsonio.dump_line(row))
        else:
            output.write(jsonio.dump_line(row))

    def _refusal(self, environment: str, reason: str, advice: str = "") -> GymError:
        run = self._files.rollouts
        regraded = run.with_name("reverified" if run.stem == "rollouts" else f"{run.stem}_reverified")
        return GymError(
            f"Cannot resume {run}: the code of '{environment}' has changed, and grading the stored rollouts again "
            f"{reason}. To regrade them, run:\n  gym eval reverify {shlex.quote(str(run))}{self._trust}\n"
            f"Then resume with --output {shlex.quote(str(regraded))}.{advice} {AFRESH}"
        )
