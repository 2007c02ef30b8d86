from .config.document import Configuration as Configuration
from .contracts.agent import Agent as Agent, Session as Session
from .contracts.component import operational as operational
from .contracts.context import Places as Places, current_episode as current_episode, waiting as waiting
from .contracts.environment import (
    Environment as Environment,
    FrameworkEnvironment as FrameworkEnvironment,
    HostedEnvironment as HostedEnvironment,
    MultiplayerEnvironment as MultiplayerEnvironment,
    Program as Program,
    ServedModels as ServedModels,
)
from .contracts.executor import Channel as Channel, Executor as Executor
from .contracts.exporter import Exporter as Exporter
from .contracts.metrics import Metrics as Metrics
from .contracts.model import Model as Model
from .contracts.rewards import (
    GroupReward as GroupReward,
    Reward as Reward,
    group_reward as group_reward,
    reward as reward,
)
from .contracts.sandbox import (
    Execution as Execution,
    Limits as Limits,
    Machine as Machine,
    Process as Process,
    Sandbox as Sandbox,
    Workspace as Workspace,
)
from .contracts.shared import shared as shared
from .contracts.storage import Storage as Storage
from .contracts.task_source import TaskSet as TaskSet, TaskSource as TaskSource
from .contracts.tools import tool as tool
from .datasets.read import read_rows as read_rows
from .episode.calls import has_model as has_model, model_for as model_for, open_workspace as open_workspace
from .episode.killable import run_killable as run_killable
from .errors import (
    ContextOverflow as ContextOverflow,
    GymError as GymError,
    JudgeFailed as JudgeFailed,
    ModelError as ModelError,
    ToolError as ToolError,
    Unavailable as Unavailable,
    WorkerKilled as WorkerKilled,
)
from .files import cache_folder as cache_folder, scratch_folder as scratch_folder
from .gateway.chat_completions import (
    from_chat_completion as from_chat_completion,
    incomplete_reason as incomplete_reason,
    to_chat_messages as to_chat_messages,
    to_chat_tools as to_chat_tools,
)
from .gateway.external_agent import serve_episode as serve_episode
from .gateway.framework_worker import FrameworkWorker as FrameworkWorker, WorkerSession as WorkerSession
from .hookspecs import hookimpl as hookimpl
from .masking import scrub as scrub
from .placement.venvs import cached_venv as cached_venv
from .plan.subclassing import environment_class as environment_class
from .processes import ChildProcess as ChildProcess, PipedProcess as PipedProcess, ServerProcess as ServerProcess
from .results.summary import Summary as Summary
from .results.totals import summarize_run as summarize_run
from .run.evaluate import (
    evaluate as evaluate,
    evaluate_async as evaluate_async,
    stream as stream,
    stream_async as stream_async,
    stream_groups as stream_groups,
    stream_groups_async as stream_groups_async,
)
from .run.run import Interrupted as Interrupted, RunStopped as RunStopped
from .run.suite import evaluate_models as evaluate_models
from .run.tally import Progress as Progress, RunInfo as RunInfo
from .schema.images import is_image as is_image
from .schema.items import (
    TOKEN_FIELDS as TOKEN_FIELDS,
    FinalItems as FinalItems,
    ToolCall as ToolCall,
    from_model as from_model,
    text_of as text_of,
)
from .schema.request import Request as Request
from .schema.response import Response as Response, Usage as Usage
from .schema.rollout import Failure as Failure, Group as Group, ModelCall as ModelCall, Rollout as Rollout
from .schema.sequences import (
    TrainingSequence as TrainingSequence,
    TrainingTurn as TrainingTurn,
    training_sequences as training_sequences,
)
from .schema.task import Task as Task
from .schema.verdict import Verdict as Verdict
from .store.rows import StoredRow as StoredRow
from .store.stored import StoredRun as StoredRun, read_rollouts as read_rollouts
from .training.collector import Collector as Collector
from .training.stream import GroupStream as GroupStream
from .transport.endpoint import Endpoint as Endpoint
from .transport.options import EndpointConfig as EndpointConfig, find_key as find_key

__version__: str
