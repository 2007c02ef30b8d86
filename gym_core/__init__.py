"""Write reinforcement-learning environments for language models, run benchmarks and collect rollouts.

The names in `__all__` are the whole public API. They are imported on first use, so that `gym --help` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from gym_core.version import __version__

if TYPE_CHECKING:
    from gym_core.api.collector import Collector
    from gym_core.api.evaluate import evaluate, evaluate_async, stream, stream_async, stream_groups, stream_groups_async
    from gym_core.api.stops import Interrupted, RunStopped
    from gym_core.config.document import Configuration
    from gym_core.contracts.agent import Agent, Session
    from gym_core.contracts.component import operational
    from gym_core.contracts.context import current_episode, waiting
    from gym_core.contracts.environment import Environment
    from gym_core.contracts.executor import Channel, Executor
    from gym_core.contracts.exporter import Exporter
    from gym_core.contracts.hosted import HostedEnvironment, Program
    from gym_core.contracts.metrics import Metrics
    from gym_core.contracts.model import Model
    from gym_core.contracts.places import Places
    from gym_core.contracts.sandbox import Execution, Limits, Machine, Process, Sandbox, Workspace
    from gym_core.contracts.storage import Storage
    from gym_core.contracts.task_source import TaskSet, TaskSource
    from gym_core.contracts.tools import tool
    from gym_core.datasets.read import read_rows
    from gym_core.errors import ContextOverflow, GymError, JudgeFailed, ModelError, ToolError, Unavailable, WorkerKilled
    from gym_core.files import scratch_folder
    from gym_core.hookspecs import hookimpl
    from gym_core.results.summary import Summary
    from gym_core.results.totals import summarize_run
    from gym_core.run.pool import run_killable
    from gym_core.run.progress import Progress
    from gym_core.run.services import model_for, open_workspace
    from gym_core.schema.group import Group
    from gym_core.schema.items import ToolCall, from_model, text_of
    from gym_core.schema.request import Request
    from gym_core.schema.response import Response, Usage
    from gym_core.schema.rollout import Failure, ModelCall, Rollout
    from gym_core.schema.sequences import TrainingSequence, training_sequences
    from gym_core.schema.task import Task
    from gym_core.schema.verdict import Verdict
    from gym_core.serve.outside import serve_episode
    from gym_core.serve.venvs import cached_venv
    from gym_core.store.rows import read_rollouts
    from gym_core.store.stored import StoredRun
    from gym_core.transport.endpoint import Endpoint
    from gym_core.transport.keys import find_key
    from gym_core.transport.options import EndpointConfig

_MODULES = {
    "api.collector": ("Collector",),
    "api.evaluate": ("evaluate", "evaluate_async", "stream", "stream_async", "stream_groups", "stream_groups_async"),
    "api.stops": ("Interrupted", "RunStopped"),
    "config.document": ("Configuration",),
    "contracts.agent": ("Agent", "Session"),
    "contracts.component": ("operational",),
    "contracts.context": ("current_episode", "waiting"),
    "contracts.environment": ("Environment",),
    "contracts.executor": ("Channel", "Executor"),
    "contracts.exporter": ("Exporter",),
    "contracts.hosted": ("HostedEnvironment", "Program"),
    "contracts.metrics": ("Metrics",),
    "contracts.model": ("Model",),
    "contracts.places": ("Places",),
    "contracts.sandbox": ("Execution", "Limits", "Machine", "Process", "Sandbox", "Workspace"),
    "contracts.storage": ("Storage",),
    "contracts.task_source": ("TaskSet", "TaskSource"),
    "contracts.tools": ("tool",),
    "datasets.read": ("read_rows",),
    "errors": ("ContextOverflow", "GymError", "JudgeFailed", "ModelError", "ToolError", "Unavailable", "WorkerKilled"),
    "files": ("scratch_folder",),
    "hookspecs": ("hookimpl",),
    "results.summary": ("Summary",),
    "results.totals": ("summarize_run",),
    "run.pool": ("run_killable",),
    "run.progress": ("Progress",),
    "run.services": ("model_for", "open_workspace"),
    "schema.group": ("Group",),
    "schema.items": ("ToolCall", "from_model", "text_of"),
    "schema.request": ("Request",),
    "schema.response": ("Response", "Usage"),
    "schema.rollout": ("Failure", "ModelCall", "Rollout"),
    "schema.sequences": ("TrainingSequence", "training_sequences"),
    "schema.task": ("Task",),
    "schema.verdict": ("Verdict",),
    "serve.outside": ("serve_episode",),
    "serve.venvs": ("cached_venv",),
    "store.rows": ("read_rollouts",),
    "store.stored": ("StoredRun",),
    "transport.endpoint": ("Endpoint",),
    "transport.keys": ("find_key",),
    "transport.options": ("EndpointConfig",),
}

__all__ = [
    "Agent",
    "Channel",
    "Collector",
    "Configuration",
    "ContextOverflow",
    "Endpoint",
    "EndpointConfig",
    "Environment",
    "Execution",
    "Executor",
    "Exporter",
    "Failure",
    "Group",
    "GymError",
    "HostedEnvironment",
    "Interrupted",
    "JudgeFailed",
    "Limits",
    "Machine",
    "Metrics",
    "Model",
    "ModelCall",
    "ModelError",
    "Places",
    "Process",
    "Program",
    "Progress",
    "Request",
    "Response",
    "Rollout",
    "RunStopped",
    "Sandbox",
    "Session",
    "Storage",
    "StoredRun",
    "Summary",
    "Task",
    "TaskSet",
    "TaskSource",
    "ToolCall",
    "ToolError",
    "TrainingSequence",
    "Unavailable",
    "Usage",
    "Verdict",
    "WorkerKilled",
    "Workspace",
    "__version__",
    "cached_venv",
    "current_episode",
    "evaluate",
    "evaluate_async",
    "find_key",
    "from_model",
    "hookimpl",
    "model_for",
    "open_workspace",
    "operational",
    "read_rollouts",
    "read_rows",
    "run_killable",
    "scratch_folder",
    "serve_episode",
    "stream",
    "stream_async",
    "stream_groups",
    "stream_groups_async",
    "summarize_run",
    "text_of",
    "tool",
    "training_sequences",
    "waiting",
]


def __dir__() -> list[str]:
    return list(__all__)


if not TYPE_CHECKING:  # Hidden from type checkers, so that they still report a misspelt name.

    def __getattr__(name: str) -> Any:
        for module, names in _MODULES.items():
            if name in names:
                return getattr(import_module(f"gym_core.{module}"), name)
        raise AttributeError(f"module 'gym_core' has no attribute {name!r}")
