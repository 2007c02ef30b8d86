"""Plays the samples of one Inspect task. This script runs on the Python that has Inspect.

Inspect allows one evaluation in a process, so a single endless one takes each sample as its episode begins. It accepts
a sample only once for each epoch. Each episode therefore enters under an epoch of its own, its ticket, which also tells
a model call which episode it belongs to. The task's code sees the true epoch.
"""

import asyncio
import contextvars
import copy
import difflib
import functools
import hashlib
import importlib.util
import itertools
import json
import os
import random
import shutil
import sys
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

if not importlib.util.find_spec("openai"):
    sys.exit(f"Inspect needs the package openai to call a model. Run: {sys.executable} -m pip install openai")

import anyio
import numpy
import openai
from inspect_ai import SampleSource, eval_async
from inspect_ai._eval.loader import load_file_tasks, load_tasks
from inspect_ai._eval.registry import _has_var_keyword
from inspect_ai._eval.task.images import capture_task_input_media, materialize_sample_input
from inspect_ai._eval.task.sample_source import get_sample_enqueuer
from inspect_ai._sentinel._scope import current_origin
from inspect_ai._util import appdirs, registry
from inspect_ai._util.decorator import parse_decorators
from inspect_ai._util.entrypoints import ensure_entry_points, entry_point_load_errors
from inspect_ai._util.working import sample_wait
from inspect_ai.dataset import MemoryDataset
from inspect_ai.hooks import _hooks, _startup
from inspect_ai.log._samples import sample_active
from inspect_ai.model import GenerateConfig, Model, _model, get_model, modelapi
from inspect_ai.model._providers.openai_compatible import OpenAICompatibleAPI
from inspect_ai.scorer import SampleScore
from inspect_ai.scorer._scorer import scorer_metrics, unique_scorer_name
from inspect_ai.solver import solver
from inspect_ai.solver._chain import unroll
from inspect_ai.util import LimitExceededError, _store
from inspect_ai.util._display import init_display_type
from inspect_ai.util._sandbox.registry import registry_find_sandboxenv
from pydantic import BaseModel

_POLICY, _JUDGE = "policy", "judge"
_POLICYS_ORIGINS = ("agent", "compaction", "helper")
"""The places from which a call of the evaluated model is the policy's. One from a scorer or a tool is the judge's."""
_AT_RUNS_LIMIT = "The episode is at its limit."
_UNLIMITED = 100_000
_TRANSPORT = {
    **dict.fromkeys(("timeout", "attempt_timeout", "stream_idle_timeout", "batch")),
    "max_retries": 0,
    "max_connections": _UNLIMITED,
    "adaptive_connections": False,
}
"""The run has its own timeouts, retries and concurrency, so these replace the task's."""


@dataclass
class _Episode:
    epoch: int
    urls: dict[str, str]
    key: str
    random: random.Random
    done: asyncio.Future[Any]
    """Gets the finished sample, or else the fault of a model call, which the task might swallow."""
    running: Any = None
    """Inspect's `ActiveSample`, once the solver has begun."""
    asked: set[str] = field(default_factory=set)
    """The roles that the sample has called."""


class _Refusal(Exception):
    """A mistake in the run's settings that shows only while a sample plays."""


_EPISODES: dict[int, _Episode] = {}
"""The open episodes by their tickets."""
_CLIENT: contextvars.ContextVar[Any] = contextvars.ContextVar("client")


def _current() -> _Episode | None:
    running = sample_active()
    return _EPISODES.get(running.epoch) if running else None


class _EpisodeAPI(OpenAICompatibleAPI):  # type: ignore[misc]
    """A provider that sends each call to the current episode's model for a role."""

    def __init__(self, role: str) -> None:
        connection = openai.DefaultAsyncHttpxClient(trust_env=False, verify=False, limits=_no_pool())
        options = {"stream": False, "strict_tools": False, "http_client": connection, "max_retries": 0}
        super().__init__(role, "http://127.0.0.1", "unset", service="gym", **options)

    @property
    def client(self) -> Any:
        return _CLIENT.get(self._unaddressed)

    @client.setter
    def client(self, client: Any) -> None:
        self._unaddressed = client
        _ = client.chat.completions  # This imports much of the package, which no episode's clock should count.

    async def aclose(self) -> None:
        """All episodes share this provider, so no task may close it."""

    def should_retry(self, ex: BaseException) -> bool:
        return False

    async def generate(self, input: Any, tools: Any, tool_choice: Any, config: Any) -> Any:
        running, episode = sample_active(), _current()
        if not (running and episode):
            raise RuntimeError("The task calls a model outside an episode, where there is none.")
        try:
            url = episode.urls[self._role_in(episode)]
            client = self._unaddressed.with_options(base_url=f"{url}/v1", api_key=episode.key, timeout=None)
            results, single = [], config.model_copy(update={"num_choices": None})
            for _ in range(config.num_choices or 1):  # The run gives one choice for each call.
                results.append(await self._ask(client, input, tools, tool_choice, single))
        except Exception as error:
            if not episode.done.done():
                episode.done.set_exception(error)
            raise
        output, call = results[0]
        output.choices = [choice for one, _ in results for choice in one.choices]
        if output.stop_reason != "model_length":
            return output, call
        if _AT_RUNS_LIMIT in output.completion:  # At a limit of its own, Inspect stops and grades the turns so far.
            limit = LimitExceededError("custom", value=0, limit=0, message=_AT_RUNS_LIMIT)
            running.limit_exceeded(limit)
            await anyio.lowlevel.checkpoint()
            raise limit
        output.completion = output.message.content = ""  # Inspect would grade the error's text as the answer.
        return output, call

    def _role_in(self, episode: _Episode) -> str:
        role: str = self.model_name
        if role not in episode.urls or (role == _POLICY and current_origin() not in _POLICYS_ORIGINS):
            if _JUDGE not in episode.urls:
                raise _Refusal(_missing_model(role))
            episode.asked.add(_JUDGE if role == _POLICY else role)
            return _JUDGE
        episode.asked.add(role)
        return role

    async def _ask(self, client: Any, *request: Any) -> tuple[Any, Any]:
        """Make one call. A task's time limit takes effect after it, since a call that is dropped fails the episode."""
        token = _CLIENT.set(client)
        try:
            with anyio.CancelScope(shield=True), sample_wait():
                output, call = await super().generate(*request)
        finally:
            _CLIENT.reset(token)
        if isinstance(output, Exception):
            raise output
        return output, call


def _no_pool() -> Any:
    """Return limits that keep no idle connection, since each episode has ports of its own."""
    return type(openai.DEFAULT_CONNECTION_LIMITS)(max_connections=None, max_keepalive_connections=0)


def _missing_model(role: str) -> str:
    if role in (_POLICY, _JUDGE):
        return "The Inspect task needs a judge model. Give --judge-url and --judge-model."
    return (
        f"The Inspect task needs a model for its role '{role}'. Give +models.{role}.model_url=URL, or --judge-url and "
        f"--judge-model. If the policy is to play that role, give +environment_options.policy_roles=[{role}]."
    )


class _Models:
    """Makes every model that a task asks for, by role or by name, one of the run's."""

    def __init__(self, policy_roles: Collection[str]) -> None:
        self._policy_roles = policy_roles
        self._api = functools.cache(modelapi("gym")(_EpisodeAPI))
        self.policy = Model(self._api(_POLICY), GenerateConfig())
        self.declared: dict[str, Any] = {}
        """The task's own models by role, whose sampling settings are kept."""
        find, resolve = _model.registry_find, Model._resolve_config

        def find_provider(predicate: Callable[[Any], bool]) -> Any:
            is_offline = any(predicate(registry.RegistryInfo(type="modelapi", name=one)) for one in ("mockllm", "none"))
            return find(predicate) if is_offline else [self._named]

        _model.registry_find = find_provider
        _model.model_roles = lambda: self
        _model.cache_fetch = _model.cache_store = lambda *_, **__: None
        Model._resolve_config = lambda model, config: resolve(model, config).model_copy(update=_TRANSPORT)
        assert get_model("openai/any").api is get_model(role=_JUDGE).api or _JUDGE in policy_roles

    def _named(self, model_name: str, **_: Any) -> Any:
        return self._api(_POLICY if model_name == _POLICY else _JUDGE)

    def get(self, role: str, default: Any = None) -> Any:
        """Return the model for a role. `get_model` asks this as it would the mapping of `--model-role`."""
        if role in self._policy_roles:
            return self.policy
        own = self.declared.get(role)
        model = Model(self._api(role), own.config if isinstance(own, Model) else GenerateConfig())
        model._set_role(role)
        return model


def _seed_randomness() -> None:
    """Give the task's construction, and each episode, a generator of its own behind the module `random`.

    Many tasks shuffle without a seed. They must still have the same samples in every process, and replay an episode.
    """
    tempfile.mktemp()  # Its generator is made now, so that the names of temporary files stay unpredictable.
    outside, seed = random.Random(0), random.Random.seed

    def generator() -> random.Random:
        return episode.random if (episode := _current()) else outside

    def delegate(name: str) -> Callable[..., Any]:
        return lambda *arguments, **keywords: getattr(generator(), name)(*arguments, **keywords)

    def seeded(self: random.Random, a: Any = None, version: int = 2) -> None:
        seed(self, generator().getrandbits(64) if a is None else a, version)

    for name in random.__all__:
        if isinstance(getattr(getattr(random, name), "__self__", None), random.Random):
            setattr(random, name, delegate(name))
    random.Random.seed = seeded  # type: ignore[method-assign]
    numpy.random.seed(0)


def _silence(scratch: Path) -> None:
    """Switch off Inspect's display, logs and hooks. Packages use hooks to upload runs."""
    os.environ.update(INSPECT_TRACE_FILE=os.devnull, INSPECT_TELEMETRY="", INSPECT_API_KEY_OVERRIDE="")
    appdirs.user_data_path = lambda name: scratch / name
    _store.dict_jsonable = lambda data: {}  # For its log, Inspect copies a sample's whole store around each step.
    _hooks.get_all_hooks = list
    _startup._registry_hooks_loaded = True
    init_display_type("none")


def _find_task(wanted: str) -> tuple[str, str]:
    """Return how Inspect's loader names a task, and its name in the registry."""
    file, _, name = wanted.partition("@")
    if file.endswith(".py"):
        if not (path := Path(file).expanduser().absolute()).is_file():
            sys.exit(f"There is no file {path}. Name an Inspect task of your own as inspect/FILE.py@NAME.")
        load_file_tasks(path)
        names = [one for one, _ in parse_decorators(path, "task")]
        if name not in names and (name or len(names) != 1):
            listing = f"Name one of its tasks after an @: {', '.join(names)}." if names else "It has no @task."
            sys.exit(f"'{wanted}' is no task of {path}. {listing}")
        return f"{path}@{name or names[0]}", name or names[0]
    ensure_entry_points()
    names = [registry.registry_info(one).name for one in registry.registry_find(lambda info: info.type == "task")]
    found = [one for one in names if wanted in (one, one.partition("/")[2])]
    if len(found) > 1:
        sys.exit(f"Several packages have the task '{wanted}'. Name one of: inspect/{', inspect/'.join(found)}.")
    if not found:
        near = difflib.get_close_matches(wanted.rpartition("/")[2], [one.rpartition("/")[2] for one in names])
        hint = f"Did you mean {' or '.join(near)}?" if near else "Install its package there, such as inspect-evals."
        broken = "".join(f" {one.name} cannot be imported: {why}" for one, why in entry_point_load_errors().items())
        sys.exit(f"{sys.executable} has no Inspect task '{wanted}'. {hint}{broken}")
    return found[0], found[0]


def _build_task(wanted: str, args: dict[str, Any]) -> Any:
    spec, name = _find_task(wanted)
    known = registry.registry_info(factory := registry.registry_lookup("task", name)).metadata["params"]
    if (unknown := args.keys() - known) and not _has_var_keyword(factory):
        sys.exit(f"The task '{wanted}' has no argument '{min(unknown)}'. Its arguments: {', '.join(known) or 'none'}.")
    (task,) = load_tasks([spec], args)
    if task.sample_source is not None:
        sys.exit(f"The task '{wanted}' makes its samples while it runs. Only a task with a fixed dataset can be run.")
    return task


def _metrics(scorer: Any) -> list[Any]:
    """Return a scorer's metrics. A dict among them has those for the keys of its value."""
    metrics = scorer_metrics(scorer)
    return [metrics] if isinstance(metrics, dict) else list(metrics)


def _value(score: Any, scorer: Any) -> Any:
    """Return a score's value, converted by its first metric if the task has given that a `to_float` of its own."""
    metric = next(iter(_metrics(scorer)), None) if scorer else None
    is_mean = callable(metric) and registry.registry_unqualified_name(metric) in ("accuracy", "mean")
    if metric and is_mean and isinstance(score.value, str) and "to_float" in registry.registry_params(metric):
        return metric([SampleScore(score=score)])
    return score.value


def _row(sample: Any) -> dict[str, Any]:
    """Return the fields by which an episode names its sample."""
    question = sample.input if isinstance(sample.input, str) else "\n\n".join(one.text for one in sample.input)
    return {"id": sample.id, "question": question, "choices": sample.choices, "target": sample.target}


def _digest(sample: Any) -> str:
    """Return a hash of the rest of a sample, without the ids that Inspect draws for its messages."""

    def plain(value: Any) -> Any:
        if isinstance(value, BaseModel):
            return {name: plain(one) for name, one in value if not (name == "id" and hasattr(value, "role"))}
        if isinstance(value, dict):
            return {str(name): plain(one) for name, one in value.items()}
        return list(map(plain, value)) if isinstance(value, list | tuple) else value

    content = plain([sample.input, sample.metadata, sample.files, sample.setup])
    return hashlib.sha256(json.dumps(content, default=lambda one: type(one).__name__).encode()).hexdigest()[:16]


@solver  # type: ignore[untyped-decorator]
def _begin_episode() -> Any:
    async def solve(state: Any, generate: Any) -> Any:
        if episode := _current():
            episode.running, state._epoch = sample_active(), episode.epoch
        else:
            sample_active().interrupt("cancel")
            await anyio.lowlevel.checkpoint()
        return state

    return solve


class _Feed(SampleSource):  # type: ignore[misc]
    """The samples of the endless evaluation."""

    def __init__(self) -> None:
        self.enqueuer: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._has_samples = asyncio.Event()

    def add(self, sample: Any, ticket: int) -> None:
        self.enqueuer.result().enqueue([sample], ticket)
        self._has_samples.set()

    async def next_samples(self) -> list[Any]:
        if not self.enqueuer.done():
            self.enqueuer.set_result(get_sample_enqueuer())
        await self._has_samples.wait()
        self._has_samples.clear()
        return []

    async def sample_complete(self, sample: Any) -> None:
        if (episode := _current()) and not episode.done.done():
            episode.done.set_result(sample)


class Worker:
    def __init__(
        self, task: str, args: dict[str, Any], policy_roles: list[str], sandbox: str | None, folder: str
    ) -> None:
        self._scratch = Path.cwd()
        _silence(self._scratch)
        os.chdir(folder)
        self._models = _Models(policy_roles)
        _model.init_active_model(self._models.policy, GenerateConfig())
        _seed_randomness()
        self._task = _build_task(task, args)
        self._models.declared = self._task.model_roles or {}
        for position, sample in enumerate(self._task.dataset, 1):
            sample.id = position if sample.id is None else sample.id
        self._samples = {str(sample.id): sample for sample in self._task.dataset}
        if len(self._samples) < len(self._task.dataset):
            sys.exit(f"Several samples of the task '{task}' have the same id. Give each an id of its own.")
        self._scorers: dict[str, Any] = {}
        names = getattr(self._task, "_score_names", None) or ()  # A task has them if its scorers are a dict.
        for name, scorer in itertools.zip_longest(names, self._task.scorer or ()):
            self._scorers[name or unique_scorer_name(scorer, list(self._scorers))] = scorer
        self._sandbox = sandbox
        self._most_sandboxes = self._check_sandboxes()
        self._seconds = min(filter(None, (self._task.time_limit, self._task.working_limit)), default=None)
        self._tickets = itertools.count(1)
        self._is_closing = False
        asyncio.get_event_loop().run_until_complete(self._start_evaluation())

    def _check_sandboxes(self) -> int | None:
        """Refuse a sandbox that cannot or should not be used. Return its limit on open sandboxes, if any."""
        specs = [self._task.sandbox] if self._task.sandbox else [one.sandbox for one in self._samples.values()]
        kinds = {self._sandbox} if self._sandbox else {one.type for one in specs if one}
        if "local" in kinds and not self._sandbox:
            sys.exit(
                "The task's sandbox is 'local', which runs the model's commands on this machine with no isolation. "
                "Give +environment_options.sandbox=docker, or accept that with +environment_options.sandbox=local."
            )
        if "docker" in kinds and not shutil.which("docker"):
            sys.exit(
                "The task's sandbox is 'docker', and there is no docker on the PATH. Install Docker, or name another "
                "Inspect sandbox with +environment_options.sandbox=TYPE."
            )
        return min(filter(None, (registry_find_sandboxenv(one).default_concurrency() for one in kinds)), default=None)

    def facts(self) -> dict[str, Any]:
        """Return what the run must know of the task. `scorers` has the keys for which each declares metrics."""
        task, headline = self._task, self._task.headline_metric
        first = headline and (headline.scorer or next(iter(self._scorers), None))
        graders = (registry.registry_info(one).name for one in self._scorers.values())
        return {
            "epochs": task.epochs or 1,
            "seconds": self._seconds,
            "most_at_once": min(filter(None, (task.max_samples, self._most_sandboxes)), default=None),
            "headline": f"{first}.{headline.score}" if first and headline.score not in (None, first) else first,
            "scorers": {
                name: [key for one in _metrics(scorer) if isinstance(one, dict) for key in one]
                for name, scorer in self._scorers.items()
            },
            "is_model_graded": any(name.startswith("inspect_ai/model_graded_") for name in graders),
        }

    def rows(self, start: int, stop: int) -> list[dict[str, Any]]:
        return [
            _row(sample) | {"version": str(self._task.version), "digest": _digest(sample)}
            for sample in self._task.dataset[start:stop]
        ]

    async def play(self, row: dict[str, Any], epoch: int, urls: dict[str, str], key: str) -> dict[str, Any]:
        sample = self._samples.get(str(row["id"]))
        if sample is None or any(row[name] not in (None, value) for name, value in _row(sample).items()):
            sys.exit(f"The Inspect task has no sample like that with the id {row['id']!r}. Has its dataset changed?")
        sample = await materialize_sample_input(sample, capture_task_input_media([sample]))
        done, ticket = asyncio.get_running_loop().create_future(), next(self._tickets)
        episode = _EPISODES[ticket] = _Episode(epoch, urls, key, random.Random(f"{sample.id} {epoch}"), done)
        try:
            self._feed.add(sample, ticket)
            played = await done
        except _Refusal as refusal:
            sys.exit(str(refusal))
        finally:
            del _EPISODES[ticket]
            if episode.running and not episode.running.completed:
                episode.running.interrupt("cancel")
        if (others := episode.asked - {_JUDGE}) and _POLICY not in others and not played.error:
            raise RuntimeError(
                f"The task has called only its roles {', '.join(sorted(others))}. Name the one that the policy plays "
                "with +environment_options.policy_roles=[ROLE]."
            )
        return self._result(played)

    def _result(self, played: Any) -> dict[str, Any]:
        scores = {}
        for name, score in (played.scores or {}).items():
            value = _value(score, self._scorers.get(name))
            scores[name] = {"value": value, "reason": score.reason, "explanation": score.explanation}
            score.answer = score.explanation = score.metadata = None  # The evaluation keeps every score until it ends.
        limit = played.limit.type if played.limit and played.limit.reason != _AT_RUNS_LIMIT else None
        return {"scores": scores, "limit": limit, "error": played.error and played.error.message}

    async def _start_evaluation(self) -> None:
        task, self._feed = copy.copy(self._task), _Feed()
        task.dataset, task.sample_source = MemoryDataset([], task.dataset.name), self._feed
        task.setup = [_begin_episode(), *(unroll(task.setup) if task.setup else ())]
        task.model = task.epochs = task.epochs_reducer = task.early_stopping = task.checkpoint = task.cost_limit = None
        # The run counts the model's time, without its own queues. Inspect's limit is left to end a tool that hangs.
        task.time_limit, task.working_limit = None, self._seconds
        evaluation = eval_async(
            task,
            model=self._models.policy,
            sandbox=self._sandbox,
            max_samples=_UNLIMITED,
            fail_on_error=False,
            score_on_error=False,
            log_dir=str(self._scratch / "logs"),
            log_samples=False,
            log_realtime=False,
            score_display=False,
            ctl_server=False,
        )
        self._evaluation = asyncio.create_task(evaluation)
        self._evaluation.add_done_callback(self._end_process)
        await self._feed.enqueuer

    def _end_process(self, evaluation: asyncio.Task[Any]) -> None:
        """Exit if the evaluation has ended by itself. The run then reports this output, and starts another process."""
        if not self._is_closing:
            try:
                print(evaluation.exception() or [log.error.message for log in evaluation.result() if log.error])
            finally:
                os._exit(1)

    async def close(self) -> None:
        """Cancel the evaluation, which then removes its sandboxes."""
        self._is_closing = True
        self._evaluation.cancel()
        await asyncio.wait([self._evaluation])
