"""Plays verifiers' episodes on the Python that has it: task sets with 0.4, and `load_environment` packages with 0.3.

verifiers has no way to add a runtime, nor to give each run of a seat its own endpoint. So this replaces a few of its
private functions, and the manifest allows only the versions that were checked.
"""

import ast
import asyncio
import base64
import collections
import contextlib
import dataclasses
import difflib
import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import itertools
import json
import math
import mmap
import os
import pkgutil
import random
import re
import signal
import sys
import textwrap
import tomllib
import uuid
from collections.abc import AsyncIterator, Callable, Coroutine, Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn
from urllib.parse import urlsplit

from pydantic import BaseModel

_NO_KEY = "no-key"
"""Stands in for a vendor's key, without which many packages do not load."""
_CONTAINERS = ("docker", "podman", "apptainer")
_HOSTED = ("prime", "modal", "e2b")
_USE_A_CONTAINER = "Choose a container runtime with +environment_options.container=docker, podman or apptainer."
_MOST_OUTPUT_BYTES = 1 << 28
_GROUP_SIZE = 3
"""The default of vf-eval."""
_CHAT_ROUTES = ("/chat/completions", "/responses", "/messages")
_STARTS_A_PROGRAM = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "pty.spawn")
_PASSES_CALLS_ON = ("subprocess", "os", "pty", "asyncio", "concurrent", "threading")

Results = dict[str, dict[str, Any]]
"""The fields of a `Verdict` for the policy, or for each player that has played."""


class _RefusedError(Exception):
    """The run cannot go on. The message is for the user."""


@dataclasses.dataclass
class _Episode:
    urls: dict[str, str]
    key: str
    seed: str
    """Seeds `random`, so that what an episode draws before it first waits is the same in a replay."""
    key_variable: str = dataclasses.field(default_factory=lambda: f"GYM_API_KEY_{uuid.uuid4().hex}")
    """verifiers reads a key only from a variable. It hides those with API_KEY in their name from its programs."""
    runs: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    latest_player: str = ""
    players: dict[str, str] = dataclasses.field(default_factory=dict)
    """The player or role of each trace, by the trace's id."""
    reward_errors: dict[int, str] = dataclasses.field(default_factory=dict)
    """What a reward function has raised, by the `id` of the rollout's state."""


_EPISODE: ContextVar[_Episode | None] = ContextVar("episode", default=None)


class Worker:
    def __init__(
        self,
        task: str,
        args: dict[str, Any],
        runs: dict[str, int],
        size: int,
        container: str | None,
        variables: list[str],
        is_sandboxed: bool,
    ) -> None:
        module = task.rpartition("/")[2].partition("@")[0].replace("-", "_").lower()
        self._guard = guard = _Guard(task, module, is_sandboxed)
        version = importlib.metadata.version("verifiers")
        self._listed: dict[str, tuple[list[Any], Iterator[Any]]] = {}
        self._api: _TaskSet | _Legacy
        on_termination = signal.getsignal(signal.SIGTERM)
        with guard.refusing():
            _check_package(task, module, version)
            random.seed(0)  # Each process must get the same tasks.
            if version.startswith("0.3"):
                self._api = _Legacy(module, args, container, guard)
            else:
                self._api = _TaskSet(task, module, args, size, container, variables, guard)
        signal.signal(signal.SIGTERM, on_termination)  # An environment of 0.3 takes it over.
        if unknown := runs.keys() - self._api.runs.keys():
            sys.exit(f"runs names '{min(unknown)}', but the policy's seats in {task} are: {', '.join(self._api.runs)}.")
        self._api.runs |= runs

    def describe(self) -> dict[str, Any]:
        players = [one for names in _players(self._api.runs).values() for one in names]
        return {
            "players": players if len(players) > 1 else [],
            "roles": self._api.roles,
            "needs_sandboxes": isinstance(self._api, _TaskSet),
            "package": self._api.package,
        }

    def rows(self, split: str, start: int, stop: int) -> list[dict[str, Any]]:
        with self._guard.refusing():
            subset = self._api.subset_for(split)
            tasks = self._first(subset, stop)[start:stop]
            rows = [self._api.row(one) | {"position": place} for place, one in enumerate(tasks, start)]
        return [
            {name: one for name, one in (row | {"subset": subset}).items() if one not in (None, "")} for row in rows
        ]

    def _first(self, subset: str, count: int) -> list[Any]:
        """Return a subset's tasks, of which at least this many have been read if there are so many."""
        if subset not in self._listed:
            random.seed(0)
            self._listed[subset] = [], iter(self._api.tasks(subset))
        tasks, rest = self._listed[subset]
        while len(tasks) < count:
            random.seed(f"{subset} {len(tasks)}")
            if (task := next(rest, None)) is None:
                break
            tasks.append(task)
        return tasks

    async def start(self, socket: str | None) -> None:
        with self._guard.refusing():
            await self._api.start(socket)

    async def play(
        self, row: dict[str, Any], repeat: int, urls: dict[str, str], key: str, socket: str | None
    ) -> Results:
        with self._guard.refusing():
            place = row["position"]
            found = self._first(row["subset"] or "", place + 1)[place : place + 1] if type(place) is int else []
            if not found or self._api.row(found[0])["digest"] != row["digest"]:
                raise _RefusedError(
                    f"{self._guard.name} has no task like the one at position {place}. It plays only rows that it has "
                    "made itself, with the same options, and it must make the same rows each time."
                )
            await self._api.start(socket)  # This process may have replaced the one that the run started.
            episode = _Episode({name: f"{url}/v1" for name, url in urls.items()}, key, f"{row['digest']} {repeat}")
            _EPISODE.set(episode)
            os.environ[episode.key_variable] = key
            self._guard.open_episodes += 1
            try:
                return await self._api.play(found[0], episode)
            finally:
                self._guard.open_episodes -= 1
                del os.environ[episode.key_variable]

    async def close(self) -> None:
        await self._api.close()


def _check_package(task: str, module: str, version: str) -> None:
    """Refuse a package that is missing, or is written for the other API."""
    is_legacy = version.startswith("0.3")
    if not is_legacy and module.isidentifier() and importlib.util.find_spec(f"verifiers.v1.tasksets.{module}"):
        return
    if not (module.isidentifier() and (spec := importlib.util.find_spec(module))):
        near = difflib.get_close_matches(module, [one.name for one in pkgutil.iter_modules()], 1, 0.75)
        hint = f" Did you mean verifiers/{near[0].replace('_', '-')}?" if near else ""
        raise _RefusedError(
            f"{sys.executable} has no package '{task}'.{hint} Install it there, or give its folder with "
            "+environment_options.path=FOLDER."
        )
    origin = Path(spec.origin or "")
    has_loader = origin.is_file() and "load_environment" in origin.read_text(errors="replace")
    if is_legacy and not hasattr(importlib.import_module(module), "load_environment"):
        raise _RefusedError(
            f"{task} has no load_environment. A task set needs a venv with verifiers==0.4.0, not {version}."
        )
    if not is_legacy and has_loader:
        from verifiers.v1.utils.loaders import taskset_class

        try:
            taskset_class(task)
        except (ImportError, AttributeError, TypeError) as error:
            raise _RefusedError(
                f"{task} is a load_environment package, which needs a venv with verifiers==0.3.1, not {version}."
            ) from error


def _players(runs: dict[str, int]) -> dict[str, list[str]]:
    """Return the player of each run of each seat."""
    if sum(runs.values()) == 1:
        return {seat: ["policy"] for seat in runs}
    return {seat: [f"{seat}_{one + 1}" for one in range(most)] if most > 1 else [seat] for seat, most in runs.items()}


def _result(reward: float, scores: dict[str, Any], **details: Any) -> dict[str, Any]:
    components = {name: float(one) for name, one in scores.items() if one is not None and math.isfinite(one)}
    return {"reward": reward, "components": components, "details": {k: v for k, v in details.items() if v is not None}}


def _wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Replace a function of a class or a module by `wrapper`, whose first argument is the original."""
    original = getattr(owner, name)
    setattr(owner, name, lambda *arguments, **keywords: wrapper(original, *arguments, **keywords))


class _Guard:
    """Keeps an environment's code from vendors' endpoints, from the user's login, and from running the model's code.

    It stops what an honest package does by default. It is no defence against a package that means harm.
    """

    def __init__(self, name: str, module: str, is_sandboxed: bool) -> None:
        self.name, self._module, self.is_sandboxed = name, module, is_sandboxed
        self.open_episodes = 0
        self._refusal = mmap.mmap(-1, 4096)  # Environments swallow exceptions, and some grade in a forked process.
        for variable in ("OPENAI_API_KEY", "ANTHROPIC_API_KEY"):
            os.environ.setdefault(variable, _NO_KEY)
        for library in ("openai", "anthropic"):
            _wrap(importlib.import_module(f"{library}._base_client").BaseClient, "_build_request", self._route)
        sys.addaudithook(self._audit)

    def refuse(self, message: str) -> NoReturn:
        self._refusal[:] = message.encode()[:4096].ljust(4096, b"\0")
        raise _RefusedError(message)

    @contextlib.contextmanager
    def refusing(self) -> Iterator[None]:
        """Refuse the run if the block raises `_RefusedError`, or `refuse` has been called."""
        try:
            yield
        except _RefusedError as error:
            sys.exit(str(error))
        finally:
            if message := self._refusal[:].rstrip(b"\0"):
                sys.exit(message.decode(errors="replace"))

    def _route(self, build: Callable[..., Any], client: Any, options: Any, **keywords: Any) -> Any:
        """Build an SDK's request. A chat request that is not for one of the episode's models goes to the judge."""
        episode, base = _EPISODE.get(), str(client.base_url).rstrip("/")
        route = next(filter(urlsplit(options.url).path.endswith, _CHAT_ROUTES), None)
        if episode and base in episode.urls.values():
            return build(client, options.model_copy(update={"timeout": None}), **keywords)
        if not route:
            if client.api_key in (_NO_KEY, "EMPTY", "", None):
                self.refuse(
                    f"{self.name} calls {options.url} of {client.base_url.host}, which no model of a run answers. To "
                    "let it, pass its key on with '+environment_options.variables=[NAME]'."
                )
            return build(client, options, **keywords)
        if not episode:
            self.refuse(f"{self.name} calls a model while it loads, or from a thread pool, where no episode is known.")
        if "judge" not in episode.urls:
            self.refuse(f"{self.name} asks a judge, and the run has none. Give one with --judge-url.")
        options = options.model_copy(update={"url": episode.urls["judge"] + route, "timeout": None})
        request = build(client, options, **keywords)
        request.headers.update({"authorization": f"Bearer {episode.key}", "x-api-key": episode.key})
        return request

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and str(arguments[0]).endswith("/.prime/config.json"):
            raise FileNotFoundError("The login to Prime Intellect is not for hosted code.")
        if not (self.open_episodes and self.is_sandboxed and (event == "exec" or event in _STARTS_A_PROGRAM)):
            return
        callers = list(_callers(sys._getframe(1)))
        if "importlib._bootstrap" in callers:  # No import runs the model's code.
            return
        if event == "exec":
            if callers[0].partition(".")[0] != self._module:
                return
            caller = callers[0]
        else:
            caller = next((one for one in callers if one.partition(".")[0] not in _PASSES_CALLS_ON), "a thread")
            is_framework = caller.startswith("verifiers.v1.") and caller != "verifiers.v1.runtimes.subprocess"
            if is_framework or caller.partition(".")[0] in sys.stdlib_module_names:
                return
        self.refuse(
            f"{self.name} {'evaluates code' if event == 'exec' else 'starts a program'} outside any sandbox, in "
            f"{caller}, and the model may have written it. To let it run with your rights, set "
            "+environment_options.sandbox=false."
        )


def _callers(frame: FrameType | None) -> Iterator[str]:
    while frame:
        yield str(frame.f_globals.get("__name__"))
        frame = frame.f_back


class _Legacy:
    """A `load_environment` package. If its rubric compares rollouts, each episode is a whole group."""

    def __init__(self, module: str, args: dict[str, Any], container: str | None, guard: _Guard) -> None:
        import verifiers as vf

        if container:
            raise _RefusedError(f"{guard.name} is a load_environment package, and has no runtime. Leave out container.")
        self._guard = guard
        _wrap(importlib.import_module("prime_sandboxes.core").Config, "__init__", self._refuse_hosted)
        _wrap(vf.SandboxEnv, "__init__", self._refuse_hosted)
        self._env = vf.load_environment(module, **args)
        parts = list(self._parts(self._env))
        if "SandboxMixin" in {kind.__name__ for one in parts for kind in type(one).__mro__}:
            self._refuse_hosted()
        self.package: list[str] = []
        self.roles = ["judge"] if any(isinstance(one, vf.JudgeRubric) for one in parts) else []
        is_grouped = any(one.requires_group_rollouts for one in parts if isinstance(one, vf.Environment))
        self.runs = {"agent": _GROUP_SIZE if is_grouped else 1}
        _wrap(vf.Rubric, "_call_individual_reward_func", self._call_reward)
        _wrap(vf.Rubric, "_call_group_reward_func", self._call_reward)
        _wrap(vf.OpenAIChatCompletionsClient, "get_native_response", self._ask)

    def _refuse_hosted(self, *_: Any, **__: Any) -> NoReturn:
        self._guard.refuse(f"{self._guard.name} runs in Prime Intellect's hosted sandboxes, which are never used.")

    def _parts(self, whole: Any) -> Iterator[Any]:
        """Yield an environment, and each environment and rubric inside it."""
        import verifiers as vf

        yield whole
        inner = whole.envs if isinstance(whole, vf.EnvGroup) else getattr(whole, "rubrics", [])
        for part in [*inner, whole.rubric] if isinstance(whole, vf.Environment) else inner:
            yield from self._parts(part)

    def subset_for(self, split: str) -> str:
        """Return "train" or "eval". Either stands in for the other if the environment has only one."""
        has_eval = self._env.eval_dataset_source or self._env.eval_dataset is not None
        has_train = self._env.dataset_source or self._env.dataset is not None
        return "train" if not has_eval or (split == "train" and has_train) else "eval"

    def tasks(self, subset: str) -> Any:
        return self._env.get_dataset() if subset == "train" else self._env.get_eval_dataset()

    def row(self, task: dict[str, Any]) -> dict[str, Any]:
        prompt = task["prompt"] if isinstance(task["prompt"], str) else (task["prompt"] or [{}])[-1].get("content")
        content = json.dumps(task, sort_keys=True, default=lambda one: re.sub(r" at 0x\w+", "", repr(one)))
        return {
            "id": task.get("src_id") or task.get("example_id"),
            "digest": hashlib.sha256(content.encode()).hexdigest()[:16],
            "preview": prompt[:500] if isinstance(prompt, str) else None,
            "answer": task.get("answer"),
        }

    async def start(self, socket: str | None) -> None:
        pass

    async def play(self, task: dict[str, Any], episode: _Episode) -> Results:
        import verifiers as vf
        from openai import AsyncOpenAI

        env, players = self._env, _players(self.runs)["agent"]
        while isinstance(env, vf.EnvGroup):
            name, task, _ = env._route_child_input(task)
            env = env.get_env_for_name(name)

        async def roll_out(player: str) -> Any:
            sdk = AsyncOpenAI(base_url=episode.urls[player], api_key=episode.key, max_retries=0, http_client=_http())
            random.seed(f"{episode.seed} {player}")
            return await env.rollout(task, vf.OpenAIChatCompletionsClient(sdk), player, dict(self._env.sampling_args))

        states: list[Any] = await asyncio.gather(*map(roll_out, players), return_exceptions=True)
        if raised := next((one for one in states if isinstance(one, BaseException)), None):
            raise raised
        try:
            for state in states:
                if (error := state.get("error")) and not self._is_mistake(error):
                    raise error.__cause__ or error
            await env.rubric.score_group(states)
        finally:
            for state in states:
                await env.rubric.cleanup(state)
        return {
            player: _result(
                state["reward"],
                state["metrics"] or {},
                stop_condition=state.get("stop_condition"),
                reward_error=episode.reward_errors.get(id(state)),
            )
            for player, state in zip(players, states, strict=True)
        }

    def _is_mistake(self, error: Exception) -> bool:
        """Return True if the model has caused the error that ended a rollout."""
        import verifiers as vf

        is_outside = isinstance(error.__cause__, vf.InfraError | ConnectionError | ImportError)
        return isinstance(error, vf.EmptyModelResponseError | vf.ToolError) and not is_outside

    async def _ask(self, ask: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Ask the model. verifiers knows a long prompt by vendors' wordings, and not by the API's code."""
        import verifiers as vf
        from openai import BadRequestError

        try:
            return await ask(*arguments, **keywords)
        except BadRequestError as error:
            if "context_length_exceeded" in str(error):
                raise vf.OverlongPromptError from error
            raise

    async def _call_reward(self, call: Callable[..., Any], rubric: Any, func: Any, state: Any) -> Any:
        """Call a reward function on a state or a list of them, and note what it raises. verifiers makes that a 0."""
        episode, is_group = _EPISODE.get(), isinstance(state, list)
        is_metric = all(not weight for one, weight in zip(rubric.funcs, rubric.weights, strict=False) if one == func)

        @functools.wraps(func)
        async def watched(**arguments: Any) -> Any:
            try:
                value = func(**arguments)
                value = await value if inspect.isawaitable(value) else value
                return value if is_group else float(value)
            except Exception as error:
                for one in state if is_group else [state]:
                    if episode and not is_metric:
                        episode.reward_errors[id(one)] = f"{watched.__name__} raised {error!r}"
                raise

        return await call(rubric, watched, state)

    async def close(self) -> None:
        await self._env._teardown()


@functools.cache
def _http() -> Any:
    """Return the client for all episodes' models. It keeps no connection, since their ports close."""
    import httpx

    limits = httpx.Limits(max_connections=None, max_keepalive_connections=0)
    return httpx.AsyncClient(timeout=None, limits=limits, trust_env=False)


class _TaskSet:
    """A task set of 0.4, with its own `Env` or the one that `args` names."""

    def __init__(
        self,
        name: str,
        module: str,
        args: dict[str, Any],
        size: int,
        container: str | None,
        variables: list[str],
        guard: _Guard,
    ) -> None:
        import verifiers.v1 as vf
        from pydantic import ValidationError
        from verifiers.v1.utils.loaders import import_taskset, load_environment, resolve_env_config

        self._size, self._container, self._variables, self._guard = size, container, variables, guard
        self._names_split = "split" in args.get("taskset", {})
        self._seat_runtime: Any = type("SeatRuntimeConfig", (vf.SubprocessConfig,), {"__module__": __name__})
        self._serving, self._starting = contextlib.AsyncExitStack(), asyncio.Lock()
        self._is_serving = self._has_judge = False
        self._socket: str | None = None
        self._episodes: dict[str, _Episode] = {}
        """The episode of each trace, by the trace's id."""
        self._install()
        try:
            config = resolve_env_config(args | {"taskset": args.get("taskset", {}) | {"id": name}})
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, ['args', *one['loc']]))}: {one['msg']}" for one in error.errors())
            raise _RefusedError(f"{name} refuses its options. {faults}.") from None
        self._env = env = load_environment(self._localized(config))
        source = Path(import_taskset(name).__file__)
        files = (
            [source.parent]
            if source.name == "__init__.py"
            else [source, *source.parent.glob(f"__pycache__/{module}.*")]
        )
        self.package = list(map(str, files))
        self._is_built_in = not import_taskset(name).__name__.startswith(module)
        agents = env._episode_agents(self._context("http://127.0.0.1/v1", "NO_KEY"), [], None, None)
        asyncio.get_event_loop().run_until_complete(env.setup(agents))
        seats = env._agent_specs
        fixed = [seat for seat, one in seats.items() if one.model or one.client or not getattr(agents, seat).trainable]
        fixed = fixed if len(fixed) < len(seats) else []
        counted = _runs_in(env)
        self.runs = {seat: counted[seat] or 1 for seat in seats if seat not in fixed}
        self.roles = list(dict.fromkeys(fixed + ["judge"] * self._has_judge))

    def _install(self) -> None:
        from verifiers.v1 import agent, runtimes, session
        from verifiers.v1.clients import eval as eval_client
        from verifiers.v1.interception.server import InterceptionServer

        self._sandbox_runtime = type("SandboxRuntime", (_SandboxRuntime, runtimes.Runtime), {"task_set": self})
        _wrap(runtimes, "_runtime_cls", self._runtime_class)
        _wrap(runtimes.Runtime, "prepare_uv_script", _prepare_script)
        _wrap(agent.Agent, "_rollout_params", self._assign_player)
        _wrap(session.RolloutSession, "adopt", self._enter_episode)
        # The server would keep a client for each endpoint until it stops, and each episode has its own.
        _wrap(InterceptionServer, "_client", lambda _, server, config: eval_client.EvalClient(config))
        _wrap(eval_client, "build_async_httpx", lambda _, config: _http())

    def _localized(self, config: Any, is_seat: bool = False) -> Any:
        """Return a config with no hosted runtime and no retries, and note whether it has a judge."""
        import verifiers.v1 as vf
        from verifiers.v1.configs.retries import RetryConfig

        if isinstance(config, list):
            return [self._localized(one) for one in config]
        if not isinstance(config, BaseModel):
            return config
        if isinstance(config, RetryConfig):
            return RetryConfig()
        if type(config).__module__.startswith("verifiers.v1.runtimes."):
            return self._local_runtime(config, is_seat)
        self._has_judge |= isinstance(config, vf.JudgeConfig)
        local = {name: self._localized(one, isinstance(config, vf.AgentConfig)) for name, one in config}
        return config.model_copy(update={name: one for name, one in local.items() if one != getattr(config, name)})

    def _local_runtime(self, config: Any, is_seat: bool) -> Any:
        from pydantic import TypeAdapter
        from verifiers.v1.runtimes import RuntimeConfig

        if config.type in _CONTAINERS or (config.type == "subprocess" and not is_seat):
            return config
        chosen = config.model_dump(exclude_defaults=True, include={"image", "workdir", "gpu", "allow", "block"})
        if self._container:
            return TypeAdapter(RuntimeConfig).validate_python(chosen | {"type": self._container})
        if chosen:
            raise _RefusedError(f"{self._guard.name} sets the {min(chosen)} of a runtime. {_USE_A_CONTAINER}")
        return self._seat_runtime() if is_seat else self._seat_runtime.__base__()

    def _runtime_class(self, original: Callable[..., Any], config: Any) -> Any:
        if config.type in _HOSTED:
            self._guard.refuse(f"{self._guard.name} asks for the hosted runtime {config.type}, which is never used.")
        return self._sandbox_runtime if config.type == "subprocess" and self._guard.is_sandboxed else original(config)

    async def open_sandbox(self, config: Any) -> "tuple[_Relay, dict[str, str]]":
        """Return a sandbox and its variables. Only a tool server gets the environment's package and the secrets."""
        assert self._socket
        variables = {"PYTHONPATH": str(Path(self.package[0]).parent)} if not self._is_built_in else {}
        if not isinstance(config, self._seat_runtime):
            variables |= {name: os.environ[name] for name in self._variables if name in os.environ}
        elif not any(one.config.colocated for one in self._env._task_cls.toolsets(self._env.taskset.config.task)):
            return await _Relay.open(self._socket, with_package=False), {}
        return await _Relay.open(self._socket, with_package=True), variables

    def _context(self, url: str, key_variable: str, **fields: Any) -> Any:
        from verifiers.v1.clients import EvalClientConfig, ModelContext

        client = EvalClientConfig(base_url=url, api_key_var=key_variable)
        return ModelContext(**{"model": "policy", **fields, "client": client})

    def _assign_player(self, parameters: Callable[..., Any], agent: Any, *arguments: Any) -> Any:
        """Return the parameters of one run of an agent, with the URL of its player or role."""
        episode, seat = _EPISODE.get(), getattr(agent, "_name", "")
        assert episode
        if seat in self.runs:
            players = _players(self.runs)[seat]
            episode.runs[seat] += 1
            if episode.runs[seat] > len(players):
                self._guard.refuse(
                    f"{self._guard.name} runs its seat '{seat}' more than {len(players)} time(s) in an episode. Each "
                    f"run is a player, so give the most that there can be with +environment_options.runs.{seat}=N."
                )
            name = players[episode.runs[seat] - 1]
        elif (name := seat or "judge") not in episode.urls:
            self._guard.refuse(f"{self._guard.name} makes an agent that has no seat. Give its model with --judge-url.")
        episode.latest_player = name
        context = self._context(episode.urls[name], episode.key_variable, sampling=agent.ctx.sampling)
        return parameters(agent, *arguments) | {"ctx": context}

    def _enter_episode(self, adopt: Callable[..., Any], session: Any, handler: Any) -> None:
        """Tell a handler of the interception server its episode, since a task's hooks may ask the judge there."""
        _EPISODE.set(self._episodes.get(session.trace.id))
        adopt(session, handler)

    def subset_for(self, split: str) -> str:
        """Return the value for the task set's own option `split`, or "" to leave that as it is."""
        has_option = "split" in type(self._env.taskset.config).model_fields and not self._names_split
        return split if has_option and split in ("train", "test") else ""

    def tasks(self, subset: str) -> Iterable[Any]:
        tasks = self._env.taskset
        if subset:
            tasks = type(tasks)(type(tasks.config).model_validate(dict(tasks.config) | {"split": subset}))
        return map(self._checked, tasks if tasks.bounded else tasks.take(self._size))

    def _checked(self, task: Any) -> Any:
        """Refuse a task that needs a container if there is none."""
        import verifiers.v1 as vf

        data, env = task.data, self._env
        for seat, agent in env._agent_specs.items():
            needs = {
                f"the image {data.image}": data.image,
                f"the user {data.agent_user}": data.agent_user,
                "a network policy": "*" not in data.network_allow or data.network_block,
                "a container": task.NEEDS_CONTAINER,
                f"a container for the harness {env._harnesses[seat].config.id}": env._harnesses[seat].NEEDS_CONTAINER,
            }
            if isinstance(agent.runtime, vf.SubprocessConfig) and (need := next(filter(needs.get, needs), None)):
                raise _RefusedError(f"Task {data.idx} of {self._guard.name} needs {need}. {_USE_A_CONTAINER}")
        return task

    def row(self, task: Any) -> dict[str, Any]:
        return {
            "id": task.data.id or task.data.idx,
            "name": task.data.name,
            "digest": task.hash[:16],
            "preview": task.data.prompt_text[:500],
            "answer": task.data.model_dump(mode="json", include={"answer"}).get("answer"),
        }

    async def start(self, socket: str | None) -> None:
        """Start the shared tool servers and the interception server, the first time."""
        self._socket = socket
        async with self._starting:
            if not self._is_serving:
                await self._serving.enter_async_context(self._env.serving())
                self._is_serving = True

    async def play(self, task: Any, episode: _Episode) -> Results:
        def note(trace: Any) -> None:
            episode.players[trace.id], self._episodes[trace.id] = episode.latest_player, episode

        random.seed(episode.seed)
        try:
            played = await self._env.run_episode(task, self._context("", episode.key_variable), on_trace=note)
        finally:
            for trace_id in episode.players:
                del self._episodes[trace_id]
        if not played.ok:
            errors = [*(one for trace in played.traces for one in trace.errors), *played.errors]
            raise RuntimeError("; ".join(f"{one.type}: {one.message}" for one in errors[:3]) or "The episode failed.")
        results = {}
        for trace in played.traces:
            if trace.is_timeout and trace.stop_condition != "agent_timeout":  # verifiers calls that a reward of 0.
                raise TimeoutError(f"The seat {trace.agent.name} ended in {trace.stop_condition}, and has no reward.")
            if trace.agent.name in self.runs:
                scores = trace.metrics | {name: one.score for name, one in trace.rewards.items() if one}
                results[episode.players[trace.id]] = _result(trace.reward, scores, stop_condition=trace.stop_condition)
        if not results:
            raise RuntimeError("No seat of the policy ran in this episode.")
        return results

    async def close(self) -> None:
        await self._serving.aclose()


def _runs_in(env: Any) -> collections.Counter[str]:
    """Count each seat's runs in the source of `env.run`. A loop over a `range` of a number or an option multiplies."""
    counts = collections.Counter[str]()

    def length(loop: ast.For | ast.comprehension) -> int:
        match = re.fullmatch(r"range\((?:(\d+)|self\.([\w.]+))\)", ast.unparse(loop.iter))
        if match and match[1]:
            return int(match[1])
        value = functools.reduce(lambda one, name: getattr(one, name, None), match[2].split("."), env) if match else 1
        return value if isinstance(value, int) else 1

    def visit(node: ast.AST, times: int) -> None:
        match node:
            case ast.Call(ast.Attribute(ast.Attribute(_, seat), "run" | "interaction")):
                counts[seat] += times
            case ast.For():
                times *= length(node)
            case ast.ListComp() | ast.GeneratorExp():
                times *= math.prod(map(length, node.generators))
        for child in ast.iter_child_nodes(node):
            visit(child, times)

    with contextlib.suppress(OSError, SyntaxError):
        visit(ast.parse(textwrap.dedent(inspect.getsource(env.run))), 1)
    return counts


class _Relay:
    """The worker's end of relay.py, which runs in one sandbox. Closing it ends the sandbox."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self.channels: dict[int, _Channel] = {}
        self._numbers = itertools.count(1)
        self._ports: set[int] = set()
        """The ports of the host's loopback that the sandbox may reach."""
        self._servers: list[asyncio.Server] = []
        self._tasks: set[asyncio.Task[None]] = set()
        self._begin(self._receive())

    @classmethod
    async def open(cls, socket: str, with_package: bool) -> "_Relay":
        reader, writer = await asyncio.open_unix_connection(socket, limit=1 << 20)
        try:
            writer.write(json.dumps({"with_package": with_package}).encode() + b"\n")
            _, kind, cause = json.loads(await reader.readline() or '[0, "error", "Its first program has ended."]')
            if kind != "ready":
                raise _sandbox_error(f"The sandbox did not start. {cause}")
        except BaseException:
            writer.close()
            raise
        return cls(reader, writer)

    def send(self, channel: int, kind: str, value: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps([channel, kind, value]).encode() + b"\n")

    def channel(self, kind: str, value: Any) -> "_Channel":
        """Start a command or a connection in the sandbox."""
        if self._writer.is_closing():
            raise _sandbox_error("The sandbox has ended.")
        self.send(number := next(self._numbers), kind, value)
        return _Channel(self, number)

    def allow(self, port: int) -> None:
        """Make a port of the host's loopback answer at the same address in the sandbox."""
        if port not in self._ports:
            self._ports.add(port)
            self.send(0, "listen", port)

    async def expose(self, port: int) -> int:
        """Return a port of the host's loopback that leads to this one in the sandbox."""

        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            self._begin(self.channel("connect", port).join(reader, writer))

        self._servers.append(server := await asyncio.start_server(accept, "127.0.0.1", 0))
        return int(server.sockets[0].getsockname()[1])

    def _begin(self, work: Coroutine[Any, Any, None]) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)

    async def _receive(self) -> None:
        try:
            with contextlib.suppress(OSError, ValueError, TypeError):  # The model's programs can write these lines.
                while line := await self._reader.readline():
                    number, kind, value = json.loads(line)
                    if kind == "accept" and value in self._ports:
                        self._begin(self._connect(_Channel(self, number), value))
                    elif number in self.channels:
                        self.channels[number].receive(kind, value)
        finally:
            self.close()

    async def _connect(self, channel: "_Channel", port: int) -> None:
        try:
            await channel.join(*await asyncio.open_connection("127.0.0.1", port))
        except OSError:
            channel.end_input()

    def close(self) -> None:
        self._writer.close()
        for server in self._servers:
            server.close()
        for channel in list(self.channels.values()):
            channel.receive("exit", None)


class _Channel:
    """One command or connection in a sandbox. It has the members of verifiers' `RuntimeProcess`."""

    def __init__(self, relay: _Relay, number: int) -> None:
        self._relay, self._number = relay, number
        self._outputs = {"out": asyncio.StreamReader(), "err": asyncio.StreamReader()}
        self.stdout, self.stderr = map(_chunks, self._outputs.values())
        self._ended = asyncio.Event()
        self._status: int | None = None
        self._received = 0
        relay.channels[number] = self

    def receive(self, kind: str, value: Any) -> None:
        if kind == "exit":
            del self._relay.channels[self._number]
            self._status = value if isinstance(value, int) else None
            self._ended.set()
            for output in self._outputs.values():
                output.feed_eof()
        elif kind in self._outputs:
            self._outputs[kind].feed_data(data := base64.b64decode(value))
            self._received += len(data)
            if self._received > _MOST_OUTPUT_BYTES:
                self.signal(signal.SIGKILL)
                self.receive("exit", -signal.SIGKILL)

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), 1 << 16):
            self._relay.send(self._number, "in", base64.b64encode(data[start : start + (1 << 16)]).decode())

    def end_input(self) -> None:
        self._relay.send(self._number, "in", "")

    async def join(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Pass data both ways between this connection and one on the host, until either ends."""

        async def send() -> None:
            with contextlib.suppress(OSError):
                async for data in _chunks(reader):
                    await self.write(data)
            self.end_input()

        sending = asyncio.create_task(send())
        try:
            async for data in self.stdout:
                writer.write(data)
        finally:
            sending.cancel()
            self.end_input()
            writer.close()

    async def finish(self, stdin: bytes = b"") -> tuple[int, bytes, bytes]:
        """Return the command's exit status, output and errors. A cancelled wait kills it."""
        await self.write(stdin)
        self.end_input()
        try:
            status = await self.wait()
        except asyncio.CancelledError:
            await self.kill()
            raise
        return status, await self._outputs["out"].read(), await self._outputs["err"].read()

    async def wait(self) -> int:
        await self._ended.wait()
        if self._status is None:
            raise _sandbox_error("The sandbox has ended during a command.")
        return self._status

    async def poll(self) -> int | None:
        return await self.wait() if self._ended.is_set() else None

    def signal(self, number: int) -> None:
        self._relay.send(self._number, "signal", number)

    async def terminate(self) -> None:
        self.signal(signal.SIGTERM)

    async def kill(self) -> None:
        self.signal(signal.SIGKILL)


async def _chunks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while data := await reader.read(1 << 16):
        yield data


def _sandbox_error(message: str) -> Exception:
    from verifiers.v1.errors import SandboxError

    error: Exception = SandboxError(message)
    return error


class _SandboxRuntime:
    """Takes the place of verifiers' `subprocess` runtime. `_TaskSet` combines it with verifiers' class `Runtime`."""

    task_set: _TaskSet
    process_env: Callable[[dict[str, str]], dict[str, str]]

    def __init__(self, config: Any, name: str | None = None) -> None:
        from verifiers.v1.runtimes import SubprocessRuntimeInfo

        super().__init__(name)  # type: ignore[call-arg]
        self.config, self.info = config, SubprocessRuntimeInfo(id="/tmp")  # The id is a folder for temporary files.

    async def start(self) -> None:
        self._relay, self._variables = await self.task_set.open_sandbox(self.config)

    async def teardown(self) -> None:
        if hasattr(self, "_relay"):
            self._relay.close()

    async def open_process(self, argv: list[str], env: dict[str, str]) -> _Channel:
        return self._relay.channel("spawn", {"argv": argv, "env": self._variables | self.process_env(env)})

    async def run(self, argv: list[str], env: dict[str, str]) -> Any:
        from verifiers.v1.runtimes import ProgramResult

        status, *outputs = await (await self.open_process(argv, env)).finish()
        return ProgramResult(status, *(one.decode(errors="replace") for one in outputs))

    async def run_background(self, argv: list[str], env: dict[str, str], log: str) -> None:
        await self.open_process(["sh", "-c", 'exec "$@" >"$0" 2>&1', log, *argv], env)

    async def _read(self, path: str, max_bytes: int | None = None) -> bytes:
        return await self._file(["cat"] if max_bytes is None else ["head", "-c", str(max_bytes)], path)

    async def write(self, path: str, data: bytes) -> None:
        await self._file(["sh", "-c", 'mkdir -p -- "$(dirname -- "$1")" && cat >"$1"'], path, data)

    async def _file(self, command: list[str], path: str, data: bytes = b"") -> bytes:
        status, output, errors = await (await self.open_process([*command, "--", path], {})).finish(data)
        if status:
            raise _sandbox_error(f"{path}: {errors.decode(errors='replace').strip()[-500:]}")
        return output

    def host_url(self, url: str) -> str:
        if (parts := urlsplit(url)).hostname in ("127.0.0.1", "localhost"):
            self._relay.allow(parts.port or 80)
        return url

    async def expose(self, port: int) -> str:
        return f"http://127.0.0.1:{await self._relay.expose(port)}"


async def _prepare_script(prepare: Callable[..., Any], runtime: Any, script: Any, *more: Any, **options: Any) -> Any:
    """Return a script's command. If this Python has its dependencies, as for verifiers' own, none is installed."""
    source = script if isinstance(script, str) else script.decode()
    if runtime.type != "subprocess" or not _is_satisfied(source):
        return await prepare(runtime, script, *more, **options)
    await runtime.write(path := f"{runtime.info.id}/.script-{uuid.uuid4().hex}.py", source.encode())
    return [sys.executable, path]


@functools.lru_cache(64)
def _is_satisfied(script: str) -> bool:
    """Return True if this Python has all that a script's inline metadata asks for."""
    from packaging.requirements import Requirement
    from packaging.specifiers import SpecifierSet

    block = re.search(r"^# /// script\n((?:#.*\n)*?)# ///$", script, re.MULTILINE)
    try:
        metadata = tomllib.loads(re.sub(r"(?m)^# ?", "", block[1])) if block else {}
        python = "{}.{}.{}".format(*sys.version_info)
        return python in SpecifierSet(metadata.get("requires-python", "")) and all(
            not (one.extras or one.url) and one.specifier.contains(importlib.metadata.version(one.name), True)
            for one in map(Requirement, metadata.get("dependencies", ()))
        )
    except (ImportError, ValueError):
        return False
