"""tau2-bench: customer service under a policy, with tools and a simulated user. The authors' code plays and grades."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field

from gym_core import (
    FrameworkEnvironment,
    FrameworkWorker,
    GymError,
    Metrics,
    Request,
    ServedModels,
    Task,
    Verdict,
    cache_folder,
    cached_venv,
    current_episode,
    operational,
    shared,
)
from gym_plugins.benchmarks.tau2.checkout import pinned_checkout

Domain = Literal["airline", "retail", "telecom", "banking"]

JUDGED_DOMAINS = ("retail", "banking")
"""The domains in which some tasks' rewards include assertions that a model judges."""
_EPISODES_IN_A_PROCESS = 32
"""Each episode holds its own database, of up to 26 MB."""
_HERE = Path(__file__).parent


class Tau2(FrameworkEnvironment):
    class Config(BaseModel):
        domains: list[Domain] = Field(["airline", "retail", "telecom", "banking"], min_length=1)
        all_tasks: bool = False
        """If True, every split has the tasks of both `train` and `test`, as the leaderboard has."""
        retrieval: Literal["bm25", "full_kb", "golden_retrieval", "no_knowledge"] = "bm25"
        """How banking's agent gets documents. tau2's others run the model's commands or patterns, or call a vendor."""
        sampling: dict[Literal["policy", "user", "judge"], dict[str, Any]] = {}
        """For each role, Chat Completions parameters over tau2's temperature and seed. None leaves one out."""
        checkout: Path | None = operational(None)
        python: Path | None = operational(None)
        processes: int = operational(4, ge=1)

    class TaskData(BaseModel):
        domain: Domain
        task: dict[str, Any]
        """The task in tau2's own format."""

    metrics = Metrics(subsets=("domain",), key=("pass^1/accuracy", "pass^{k}/accuracy"))

    @property
    def needs(self) -> tuple[str, ...]:
        return ("user", "judge") if set(self.config.domains) & set(JUDGED_DOMAINS) else ("user",)

    @shared
    def checkout(self) -> Path:
        return pinned_checkout(self.config.checkout)

    @shared
    def python(self) -> Path:
        """The interpreter that has tau2's dependencies."""
        _ = self.checkout  # `gym env prefetch` asks only for `python`, and must fetch this too.
        if not self.config.python:
            return cached_venv(cache_folder(), ["-r requirements.txt"], python=">=3.12,<3.14", folder=_HERE)
        python: Path = self.config.python.expanduser()
        if not (python.is_file() and os.access(python, os.X_OK)):
            raise GymError(f"The option python is {python}, which is no program. Name a venv's bin/python.")
        return python

    @shared
    def worker(self) -> Iterator[FrameworkWorker]:
        variables = {
            "PYTHONPATH": str(self.checkout / "src"),
            "TAU2_DATA_DIR": str(self.checkout / "data"),
            "LITELLM_LOCAL_MODEL_COST_MAP": "True",  # LiteLLM would download a price list.
            "LITELLM_MODE": "PRODUCTION",  # It would look for a .env file.
            "LOGURU_AUTOINIT": "False",  # tau2 would log every message.
            "PYTHONHASHSEED": "0",  # A tool's result must be the same when an episode is resumed.
            "PYTHONUTF8": "1",
            "TZ": "UTC",  # tau2 orders a transcript by local time, which can go back.
        }
        with FrameworkWorker(
            "tau2",
            _HERE / "worker.py",
            {"retrieval": self.config.retrieval, "sampling": self.config.sampling},
            python=self.python,
            processes=self.config.processes,
            calls_at_once=_EPISODES_IN_A_PROCESS,
            variables=variables,
        ) as worker:
            yield worker

    def tasks(self, split: str) -> Iterator[dict[str, Any]]:
        own_split = "base" if self.config.all_tasks else "train" if split == "train" else "test"
        domains = [one for one in dict.fromkeys(self.config.domains) if (one, own_split) != ("banking", "train")]
        if not domains:
            raise GymError("tau2's banking domain has no tasks for training. Leave out --split.")
        for domain in domains:
            for task in self.worker.ask("tasks", domain=domain, split=own_split):
                yield {"id": f"{domain}/{task['id']}", "domain": domain, "task": task}

    def prepare(self, task: Task, request: Request) -> None:
        if task.domain not in self.config.domains:
            raise ValueError(f"its domain is {task.domain}, but this run has only {', '.join(self.config.domains)}")
        if problem := self.worker.ask("problem_of", task=task.task, has_judge="judge" in self.needs):
            raise ValueError(problem)

    async def play(self, task: Task, models: ServedModels) -> Verdict:
        episode = current_episode()
        trial = episode.rollout_index if episode else 0
        grade = await self.worker.call(
            "play", domain=task.domain, task=task.task, trial=trial, urls=dict(models.urls), key=models.key
        )
        return Verdict(**grade)
