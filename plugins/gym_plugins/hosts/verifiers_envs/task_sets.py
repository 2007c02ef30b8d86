"""Playing a task set of verifiers 0.4, inside the worker."""

import ast
import asyncio
import collections
import contextlib
import functools
import inspect
import math
import os
import random
import re
import textwrap
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from .episodes import EPISODE, Episode, RefusedError, Results, http_client, players_of, result_of, wrap
from .guard import Guard
from .runtime import Relay, SandboxRuntime, prepare_script

_CONTAINERS = ("docker", "podman", "apptainer")
_HOSTED = ("prime", "modal", "e2b")
_USE_A_CONTAINER = "Choose a container runtime with +environment_options.container=docker, podman or apptainer."


class TaskSet:
    """A task set of 0.4, with its own `Env` or the one that `args` names."""

    def __init__(
        self,
        name: str,
        module: str,
        args: dict[str, Any],
        size: int,
        container: str | None,
        variables: list[str],
        guard: Guard,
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
        self._episodes: dict[str, Episode] = {}
        """The episode of each trace, by the trace's id."""
        self._install()
        try:
            config = resolve_env_config(args | {"taskset": args.get("taskset", {}) | {"id": name}})
        except ValidationError as error:
            faults = "; ".join(f"{'.'.join(map(str, ['args', *one['loc']]))}: {one['msg']}" for one in error.errors())
            raise RefusedError(f"{name} refuses its options. {faults}.") from None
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

        self._sandbox_runtime = type("SandboxRuntime", (SandboxRuntime, runtimes.Runtime), {"task_set": self})
        wrap(runtimes, "_runtime_cls", self._runtime_class)
        wrap(runtimes.Runtime, "prepare_uv_script", prepare_script)
        wrap(agent.Agent, "_rollout_params", self._assign_player)
        wrap(session.RolloutSession, "adopt", self._enter_episode)
        # The server would keep a client for each endpoint until it stops, and each episode has its own.
        wrap(InterceptionServer, "_client", lambda _, server, config: eval_client.EvalClient(config))
        wrap(eval_client, "build_async_httpx", lambda _, config: http_client())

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
            raise RefusedError(f"{self._guard.name} sets the {min(chosen)} of a runtime. {_USE_A_CONTAINER}")
        return self._seat_runtime() if is_seat else self._seat_runtime.__base__()

    def _runtime_class(self, original: Callable[..., Any], config: Any) -> Any:
        if config.type in _HOSTED:
            self._guard.refuse(f"{self._guard.name} asks for the hosted runtime {config.type}, which is never used.")
        return self._sandbox_runtime if config.type == "subprocess" and self._guard.is_sandboxed else original(config)

    async def open_sandbox(self, config: Any) -> tuple[Relay, dict[str, str]]:
        """Return a sandbox and its variables. Only a tool server gets the environment's package and the secrets."""
        assert self._socket
        variables = {"PYTHONPATH": str(Path(self.package[0]).parent)} if not self._is_built_in else {}
        if not isinstance(config, self._seat_runtime):
            variables |= {name: os.environ[name] for name in self._variables if name in os.environ}
        elif not any(one.config.colocated for one in self._env._task_cls.toolsets(self._env.taskset.config.task)):
            return await Relay.open(self._socket, with_package=False), {}
        return await Relay.open(self._socket, with_package=True), variables

    def _context(self, url: str, key_variable: str, **fields: Any) -> Any:
        from verifiers.v1.clients import EvalClientConfig, ModelContext

        client = EvalClientConfig(base_url=url, api_key_var=key_variable)
        return ModelContext(**{"model": "policy", **fields, "client": client})

    def _assign_player(self, parameters: Callable[..., Any], agent: Any, *arguments: Any) -> Any:
        """Return the parameters of one run of an agent, with the URL of its player or role."""
        episode, seat = EPISODE.get(), getattr(agent, "_name", "")
        assert episode
        if seat in self.runs:
            players = players_of(self.runs)[seat]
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
        EPISODE.set(self._episodes.get(session.trace.id))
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
                raise RefusedError(f"Task {data.idx} of {self._guard.name} needs {need}. {_USE_A_CONTAINER}")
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

    async def play(self, task: Any, episode: Episode) -> Results:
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
                results[episode.players[trace.id]] = result_of(
                    trace.reward, scores, stop_condition=trace.stop_condition
                )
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
