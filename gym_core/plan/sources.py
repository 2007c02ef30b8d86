"""Where a run's tasks come from: a file here or in a storage, a benchmark's source, or an environment's own code."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from gym_core.config.settings import Settings
from gym_core.contracts.environment import Environment
from gym_core.datasets.held_out import Rows, kept_apart
from gym_core.datasets.materialize import Destination, Source
from gym_core.datasets.prepare import Benchmark, Prepared, SourceFile, is_cached, prepare
from gym_core.datasets.read import read_placed
from gym_core.datasets.rows import Prompt
from gym_core.episode.workload import Workload
from gym_core.errors import GymError, UsageError, describe, did_you_mean
from gym_core.files import cache_folder
from gym_core.masking import scrub
from gym_core.nemo.blocks import Dataset
from gym_core.nemo.datasets import located, task_file
from gym_core.plan.environments import Selection
from gym_core.plan.routing import addressees
from gym_core.registry.catalog import Catalog
from gym_core.registry.discovery import load
from gym_core.registry.manifest import Entry
from gym_core.roots import Roots, StrPath, find_file
from gym_core.schema.request import Request
from gym_core.schema.task import Task
from gym_core.store.rows import Row

log = logging.getLogger(__name__)


def prepare_benchmark(entry: Entry, settings: Settings) -> Prepared:
    return prepare(benchmark_of(entry), cache_folder(settings.cache_dir), settings.source, settings.allow_unpinned)


def is_prepared(entry: Entry, settings: Settings) -> bool:
    """Whether `prepare_benchmark` can do without a download that the user did not ask for."""
    cache = cache_folder(settings.cache_dir)
    return bool(settings.source) or is_cached(benchmark_of(entry), cache, settings.allow_unpinned)


def benchmark_of(entry: Entry) -> Benchmark:
    source = entry.get("source")
    source = {"url": source} if isinstance(source, str) else dict(source)
    access = source.pop("access", None)
    files = source["files"] if source.keys() == {"files"} and isinstance(source["files"], dict) else {"": source}
    return Benchmark(
        name=entry.name,
        files={str(name): _source_file(entry, file) for name, file in files.items()},
        access=access and str(access),
        loader=load(entry, "loader") if entry.get("loader") else None,
        mapping=load(entry, "mapping") if entry.get("mapping") else None,
    )


def _source_file(entry: Entry, file: Any) -> SourceFile:
    file = {"url": file} if isinstance(file, str) else file
    if not (isinstance(file, dict) and isinstance(file.get("url"), str) and file.keys() <= {"url", "sha256"}):
        raise GymError(
            f"The source of {entry.label} should be a path, a URL, or {{url: ..., sha256: ...}}; "
            "or several of those by name, under 'files'."
        )
    url = file["url"] if "://" in file["url"] else str(entry.path(file["url"]))
    return SourceFile(url, str(file["sha256"]).lower() if file.get("sha256") else None)


def is_address(name: str, catalog: Catalog) -> bool:
    """Whether it starts with the name of a storage, as `hf://ORG/NAME` does."""
    scheme, separator, _ = name.partition("://")
    return bool(separator and catalog.candidates("storages", scheme))


def input_file(name: StrPath, roots: Roots, settings: Settings, variables: Mapping[str, Any]) -> Path:
    """For an address, its cached copy. `variables` is the whole configuration, which has the storages' options."""
    if "://" not in str(name):
        # The working directory comes first: nearly every plugin under a search root has a tasks.jsonl too.
        return find_file(name, [Path.cwd(), *roots], "task file")
    if not is_address(str(name), catalog := Catalog(roots, with_configs=False)):
        raise UsageError(
            f"Cannot read tasks from {scrub(str(name))}. Give a file, or an address such as hf://ORG/NAME that starts "
            "with one of gym list storages."
        )
    from gym_core.operations import storage as storing  # Most runs need none of it.

    return storing.cached_copy(str(name), catalog, settings, variables)


def download_missing(datasets: Iterable[Dataset], catalog: Catalog, variables: Mapping[str, Any]) -> None:
    """Those that have a source and no script. As in NeMo Gym, a relative path starts in the working directory."""
    for dataset in datasets:
        if dataset.remotes and not (dataset.prepare_script or located(dataset, catalog.roots)):
            from gym_core.operations import storage as storing

            try:
                log.info("Saved '%s' as %s", dataset.name, storing.download_declared(dataset, catalog, variables))
            except GymError as error:
                raise GymError(f"The dataset '{dataset.name}' has no file {dataset.jsonl_fpath}. {error}") from None


SPLITS = ("validation", "benchmark", "test", "example", "train")
"""In the order in which one is taken by default."""
_OF_A_BENCHMARK = ("benchmark", "test")
_MOST_COMPARED = 1000
"""The rows of each generated split that are compared with other splits. A generator may be slow, or endless."""
_ADDRESSEE = "_ng_addressee"


def run_prompt(settings: Settings, roots: Sequence[Path]) -> Prompt | None:
    given = settings.prompt_config
    return Prompt(find_file(given, roots, "prompt config") if isinstance(given, Path) else given) if given else None


def destination(selection: Selection, workload: Workload) -> Destination:
    entry, prompt = selection.holder("prompt"), selection.get("prompt")
    return Destination(
        name=selection.name,
        agent_ref=workload.names.agent,
        aliases=workload.names.all(),
        schema=selection.environment.TaskData,
        prompt=Prompt(entry.path(prompt) if isinstance(prompt, str) else prompt) if entry else None,
        repeats=selection.get("repeats", 1),
        prepare=None if workload.environment.prepare is Environment.prepare else functools.partial(_prepare, workload),
    )


def _prepare(workload: Workload, task: Task, request: Request) -> Request:
    try:
        prepared = workload.environment._create(workload.config).prepare(task, request) or request
    except (ValueError, GymError):
        raise
    except Exception as error:
        raise ValueError(f"prepare() of '{workload.name}' raised {describe(error)}") from error
    if not isinstance(prepared, Request):
        raise GymError(f"prepare() of '{workload.name}' must be a plain def that returns a Request or None.")
    return prepared


def given_source(
    tasks: Path | Iterable[Any], destinations: Sequence[Destination], prompt: Prompt | None, settings: Settings
) -> Source:
    """With several environments, each row says where it goes."""
    name = str(tasks) if isinstance(tasks, Path) else "The input"
    rows = (
        read_placed(tasks, expected_columns(destinations, prompt, settings))
        if isinstance(tasks, Path)
        else _numbered(tasks)
    )
    if len(destinations) == 1:
        return Source(name, rows, lambda row: destinations[0])
    by_name = {alias: one for one in reversed(destinations) for alias in (one.name, *one.aliases)}

    def route(row: Row) -> Destination:
        addressee = row.pop(_ADDRESSEE)
        if addressee not in by_name:
            names = ", ".join(one.name for one in destinations)
            raise ValueError(f"with several environments, a row needs a field 'environment' that is one of: {names}")
        return by_name[addressee]

    return Source(name, _addressed(rows, settings), route)


def _addressed(rows: Iterable[tuple[str, Any]], settings: Settings) -> Iterator[tuple[str, Any]]:
    for place, row in rows:
        if isinstance(row, Mapping):
            yield from ((place, {**row, _ADDRESSEE: name}) for name in addressees(row, settings) or [""])
        else:
            yield place, row


def own_sources(
    selection: Selection,
    workload: Workload,
    target: Destination,
    catalog: Catalog,
    settings: Settings,
    prompt: Prompt | None,
) -> list[Source]:
    """Return the sources of the settings' split. One that was named is kept apart from the others."""
    name, wanted = selection.name, settings.split
    if selection.wiring and (datasets := selection.wiring.datasets):
        chosen = chosen_datasets(selection, catalog, settings)
        own = [dataset_source(dataset, target, catalog, settings, prompt) for dataset in chosen]
        at_hand = [one for one in datasets if located(one, catalog.roots)]
        offered: Sequence[str] = [one.type for one in at_hand]

        def rows_of(split: str) -> Rows:
            for dataset in (one for one in at_hand if one.type == split):
                yield from dataset_source(dataset, target, catalog, settings, prompt).rows

    elif entry := selection.holder("source"):
        _choose_split(wanted, _OF_A_BENCHMARK, name)
        return [Source(f"The source of {entry.name}", prepare_benchmark(entry, settings).rows(), lambda row: target)]
    elif entry := selection.holder("data"):
        files, columns = _data_files(entry), expected_columns([target], prompt, settings)
        offered, path = list(files), files[_choose_split(wanted, list(files), name)]
        own = [Source(str(path), read_placed(path, columns), lambda row: target)]

        def rows_of(split: str) -> Rows:
            return read_placed(files[split], columns)

    elif selection.environment.tasks is not Environment.tasks:
        offered, rows = SPLITS, generated(workload, _choose_split(wanted, SPLITS, name))
        own = [Source(f"The tasks of {name}", rows, lambda row: target)]

        def rows_of(split: str) -> Rows:
            return itertools.islice(generated(workload, split), _MOST_COMPARED)

    else:
        raise UsageError(f"'{name}' has no tasks of its own. Give a task file with --input.")
    return kept_apart(name, wanted, own, offered, rows_of) if wanted else own


def _data_files(entry: Entry) -> dict[str, Path]:
    """Return the file of each split. A lone file stands for all of them, which leaves an environment none held out."""
    data = entry.get("data")
    splits = (*_OF_A_BENCHMARK, "example") if entry.kind == "benchmarks" else SPLITS
    files = data if isinstance(data, dict) else dict.fromkeys(splits, data)
    return {split: entry.path(str(file)) for split, file in files.items()}


def dataset_source(
    dataset: Dataset, target: Destination, catalog: Catalog, settings: Settings, prompt: Prompt | None
) -> Source:
    own = dataclasses.replace(target, prompt=_dataset_prompt(dataset, catalog) or target.prompt)
    path = task_file(dataset, catalog, settings)
    is_limited = not (dataset.prepare_script or dataset.type == "benchmark")
    rows = read_placed(path, expected_columns([own], prompt, settings), is_limited=is_limited)
    return Source(str(path), rows, lambda row: own, dataset.num_repeats)


def chosen_datasets(selection: Selection, catalog: Catalog, settings: Settings) -> list[Dataset]:
    """Those of the split. With none named, the first split that can be had without a download."""
    datasets = selection.wiring.datasets if selection.wiring else ()
    if not datasets:
        return []
    offered = list(dict.fromkeys(one.type for one in datasets))
    lacking = {one.type for one in datasets if not (one.prepare_script or located(one, catalog.roots))}
    at_hand = [split for split in offered if split not in lacking] if settings.split is None else []
    split = _choose_split(settings.split, at_hand or offered, selection.name)
    return [one for one in datasets if one.type == split]


def dataset_rules(dataset: Dataset, catalog: Catalog) -> dict[str, Any]:
    """What decides a dataset's rollouts besides its rows."""
    prompt = _dataset_prompt(dataset, catalog)
    return {"num_repeats": dataset.num_repeats, "prompt": prompt and prompt.templates}


def _dataset_prompt(dataset: Dataset, catalog: Catalog) -> Prompt | None:
    return Prompt(find_file(dataset.prompt_config, catalog.roots, "prompt config")) if dataset.prompt_config else None


def _choose_split(wanted: str | None, offered: Sequence[str], name: str) -> str:
    if wanted is None:
        return next(split for split in (*SPLITS, *offered) if split in offered)
    if wanted not in offered:
        hint = did_you_mean(wanted, offered) or f" It has: {', '.join(offered)}."
        raise UsageError(f"'{name}' has no split '{wanted}'.{hint}")
    return wanted


def generated(workload: Workload, split: str) -> Iterator[tuple[str, Any]]:
    try:
        yield from _numbered(workload.environment._create(workload.config).tasks(split))
    except GymError:
        raise
    except Exception as error:
        raise GymError(f"'{workload.name}' could not generate its tasks: {describe(error)}") from error


def _numbered(rows: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Any]]:
    return zip((f"row {number}" for number in itertools.count(1)), rows, strict=False)


def expected_columns(destinations: Sequence[Destination], prompt: Prompt | None, settings: Settings) -> list[str]:
    prompts = filter(None, [prompt, *(one.prompt for one in destinations)])
    fields = [name for one in destinations if one.schema for name in one.schema.model_fields]
    return [*settings.columns.values(), *fields, *(name for one in prompts for name in one.fields)]
