"""Playing a `load_environment` package of verifiers 0.3, inside the worker."""

import asyncio
import functools
import hashlib
import importlib
import importlib.metadata
import importlib.util
import inspect
import json
import random
import re
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from .episodes import EPISODE, Episode, RefusedError, Results, http_client, players_of, result_of, wrap
from .guard import Guard

_GROUP_SIZE = 3
"""The default of vf-eval."""


class Legacy:
    """A `load_environment` package. If its rubric compares rollouts, each episode is a whole group."""

    def __init__(self, module: str, args: dict[str, Any], container: str | None, guard: Guard) -> None:
        import verifiers as vf

        if container:
            raise RefusedError(f"{guard.name} is a load_environment package, and has no runtime. Leave out container.")
        self._guard = guard
        wrap(importlib.import_module("prime_sandboxes.core").Config, "__init__", self._refuse_hosted)
        wrap(vf.SandboxEnv, "__init__", self._refuse_hosted)
        self._env = vf.load_environment(module, **args)
        parts = list(self._parts(self._env))
        if "SandboxMixin" in {kind.__name__ for one in parts for kind in type(one).__mro__}:
            self._refuse_hosted()
        self.package: list[str] = []
        self.roles = ["judge"] if any(isinstance(one, vf.JudgeRubric) for one in parts) else []
        is_grouped = any(one.requires_group_rollouts for one in parts if isinstance(one, vf.Environment))
        self.runs = {"agent": _GROUP_SIZE if is_grouped else 1}
        wrap(vf.Rubric, "_call_individual_reward_func", self._call_reward)
        wrap(vf.Rubric, "_call_group_reward_func", self._call_reward)
        wrap(vf.OpenAIChatCompletionsClient, "get_native_response", self._ask)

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

    async def play(self, task: dict[str, Any], episode: Episode) -> Results:
        import verifiers as vf
        from openai import AsyncOpenAI

        env, players = self._env, players_of(self.runs)["agent"]
        while isinstance(env, vf.EnvGroup):
            name, task, _ = env._route_child_input(task)
            env = env.get_env_for_name(name)

        async def roll_out(player: str) -> Any:
            sdk = AsyncOpenAI(
                base_url=episode.urls[player], api_key=episode.key, max_retries=0, http_client=http_client()
            )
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
            player: result_of(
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
        episode, is_group = EPISODE.get(), isinstance(state, list)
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
