"""The record of one episode, and the group of a task's rollouts that a trainer compares."""

import statistics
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
        "request_refused",
        "max_steps",
        "max_episode_seconds",
        "max_tool_seconds",
        "max_episode_tokens",
        "incomplete",
    }
)
"""The stop reasons that mean the model was cut short."""

POLICY = "policy"
"""The role of the model under test."""
UNANSWERED = frozenset({"failed", "context_overflow", "cancelled"})
"""The values of `ModelCall.ended` for a call that got no answer."""


_EPSILON = 1e-6


@dataclass(slots=True)
class ModelCall:
    """One request to a model, with all its retries. A count that the model did not give is None."""

    role: str
    """`policy`, or the role given to `model_for`, such as `judge`."""
    seconds: float = 0.0
    """The time from the request to the answer, waiting included."""
    ended: str = "completed"
    """`completed`, why the answer was cut short (such as `max_output_tokens`), or one of `UNANSWERED`."""
    input_tokens: int | None = None
    output_tokens: int | None = None
    items: int | None = None
    """For the policy: how many output items it made. They are the model's next items in the transcript."""
    cached_tokens: int | None = None
    """The part of the input that came from the server's cache, if any did."""
    reasoning_tokens: int | None = None
    """The part of the output that was reasoning, if any was."""
    http_status: int | None = None
    """The status with which the server refused the request, if it did."""
    cache_write_tokens: int | None = None
    """The part of the input that the server wrote to its cache at a higher price, if any was."""
    refusal: str | None = None
    """The server's words, for a refusal that ended the episode and left it to be scored."""
    model: str | None = None
    """The model that answered, for a role other than the policy. The policy's name is in the response."""
    replayed: bool = False
    """True if the row of an earlier, failed attempt holds this call too. It was made, and is paid for, once."""


@dataclass(slots=True, frozen=True)
class ToolErrorRecord:
    """An exception that a tool raised on the model's call, and that the model was shown."""

    tool: str
    type: str
    """The name of the exception's class."""
    place: str
    """The file and line in the tool, as `path:line`."""


@dataclass(slots=True, kw_only=True)
class Failure:
    """Why an episode has no reward."""

    stage: str
    """What failed: `setup`, `model`, `tool`, `reply`, `agent`, `grader` or `worker`."""
    type: str
    """The name of the exception's class."""
    message: str
    traceback: str | None = None
    http_status: int | None = None
    response_body: str | None = None
    recurred: bool = False
    """True if the same turns of the policy were tried again and failed in the same way."""
    penalty: float | None = None
    """The reward that a failure which recurred takes in training: the worst in its group."""


@dataclass(slots=True, kw_only=True)
class Timing:
    """Where an episode's time went, in seconds."""

    queued: float = 0.0
    """Time spent waiting for a connection, a batch or a worker, and on attempts that had to be repeated."""
    model: float = 0.0
    tools: float = 0.0
    """Time in the environment before grading: `setup`, tools and `reply`."""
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
    """The calls of every model, in the order in which they ended. Empty for a row that does not record them."""
    tool_errors: list[ToolErrorRecord] = field(default_factory=list)
    """The exceptions that tools raised, other than `ToolError`."""
    restarts: int = 0
    """How often turns of the policy were discarded and sampled again, because a replay gave other observations."""

    @property
    def reward(self) -> float | None:
        """The verdict's reward, or None for a failure."""
        return self.verdict.reward if self.verdict else None

    @property
    def training_reward(self) -> float | None:
        """The reward to train on, or a failure's penalty. None if the rollout stays out of its group's baseline."""
        if self.verdict:
            return None if self.verdict.masked else self.verdict.reward
        return self.failure.penalty if self.failure else None

    @property
    def truncated(self) -> bool:
        return self.stop_reason in TRUNCATIONS


@dataclass(frozen=True, kw_only=True)
class Group:
    """The rollouts of one task, which a trainer compares with each other."""

    rollouts: list[Rollout]
    """The rollouts in the order of their indices, failed and masked ones included."""
    higher_is_better: bool = True

    @property
    def has_signal(self) -> bool:
        """True if the training rewards are not all the same."""
        return len(set(self._rewards()) - {None}) > 1

    def advantages(self, scale: bool = True) -> list[float | None]:
        """Return how much better each rollout is than the group's mean: with `scale`, in sample standard deviations.

        A rollout with no `training_reward` gets None, and is in neither the mean nor the deviation.
        """
        rewards = self._rewards()
        if not self.has_signal:
            return [None if reward is None else 0.0 for reward in rewards]
        counted = [reward for reward in rewards if reward is not None]
        mean = statistics.fmean(counted)
        unit = statistics.stdev(counted) + _EPSILON if scale else 1.0
        sign = 1 if self.higher_is_better else -1
        return [None if reward is None else sign * (reward - mean) / unit for reward in rewards]

    def _rewards(self) -> list[float | None]:
        return [one.training_reward for one in self.rollouts]
