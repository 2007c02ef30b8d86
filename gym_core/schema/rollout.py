"""The record of one episode."""

from dataclasses import dataclass, field

from gym_core.schema.request import Request
from gym_core.schema.response import Response
from gym_core.schema.task import Task
from gym_core.schema.verdict import Verdict

TRUNCATIONS = frozenset(
    {
        "max_output_tokens",
        "context_overflow",
        "content_filter",
        "max_steps",
        "max_episode_seconds",
        "max_episode_tokens",
        "incomplete",
    }
)
"""The stop reasons that mean the model was cut short."""

POLICY = "policy"
"""The role of the model under test."""
UNANSWERED = frozenset({"failed", "context_overflow", "cancelled"})
"""How a model call ends that has got no answer."""


@dataclass(slots=True)
class ModelCall:
    """One request to a model, with all its retries. A count that the model did not give is None."""

    role: str
    """`policy`, or the role given to `model_for`, such as `judge`."""
    seconds: float = 0.0
    """From the request to the answer, waiting included."""
    ended: str = "completed"
    """Or why it was cut short, such as `max_output_tokens`. Unanswered: `failed`, `context_overflow`, `cancelled`."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    items: int | None = None
    """For the policy: how many output items it made. They are the model's next items in the transcript."""
    cached_tokens: int | None = None
    """The part of the input that came from the server's cache, if any did."""
    reasoning_tokens: int | None = None
    """The part of the output that was reasoning, if any was."""
    http_status: int | None = None
    """Of a refusal."""


@dataclass(slots=True, kw_only=True)
class Failure:
    """Why an episode has no reward, through no doing of the model's."""

    stage: str
    """What failed: `setup`, `model`, `tool`, `reply`, `agent`, `grader` or `worker`."""
    type: str
    """The name of the exception's class."""
    message: str
    traceback: str | None = None
    http_status: int | None = None
    response_body: str | None = None


@dataclass(slots=True, kw_only=True)
class Timing:
    """Where an episode's time went, in seconds."""

    queued: float = 0.0
    """Waiting for a connection, a batch or a worker, and on attempts that had to be repeated."""
    model: float = 0.0
    tools: float = 0.0
    """In the environment before grading: `setup`, tools and `reply`."""
    grader: float = 0.0


@dataclass(slots=True, kw_only=True)
class Rollout:
    """One attempt at one task. It has a verdict or a failure, never both."""

    environment: str
    """The name under which the environment or benchmark was selected."""
    agent: str
    task: Task
    task_id: str
    """A hash of the task's row: the same in every run, whatever the order, the prompt or the model."""
    task_index: int
    rollout_index: int
    request: Request
    response: Response
    """The whole transcript after the request; for a failure, as far as it got."""
    verdict: Verdict | None = None
    failure: Failure | None = None
    stop_reason: str = "completed"
    steps: int = 0
    """The number of calls of the policy."""
    timing: Timing = field(default_factory=Timing)
    calls: list[ModelCall] = field(default_factory=list)
    """Of every model, in the order in which they ended. Empty for a row that does not record them."""

    @property
    def reward(self) -> float | None:
        """None for a failure."""
        return self.verdict.reward if self.verdict else None

    @property
    def truncated(self) -> bool:
        return self.stop_reason in TRUNCATIONS
