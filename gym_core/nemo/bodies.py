"""The request bodies of NeMo Gym's routes. They check a body and describe it in OpenAPI."""

from pydantic import Field

from gym_core.http.bodies import Body, Index, Indexed, Name, Response, ResponseSummary, Reward, Row


class Played(Row):
    """A task row, and what the model made of it."""

    response: Response


class Scored(Indexed):
    reward: Reward
    reward_components: dict[str, Reward] | None = None
    response: ResponseSummary | None = None


class Scores(Body):
    verify_responses: list[Scored]


class EpisodeId(Body):
    rollout_id: Name
    attempt: Index = 0


class TaskId(Body):
    taskset: Name
    task_id: Name


class CloseSession(Body):
    resources_session_id: Name
    episode_id: EpisodeId


class SeedSession(CloseSession):
    task_id: TaskId
    task_data: Row


class ToolAccess(Body):
    cookies: dict[str, str] = Field(default_factory=dict)
    connection: "McpConnection | None" = None


class McpConnection(Body):
    headers: dict[str, str] = Field(default_factory=dict)


class CloseAgentSession(Body):
    agent_session_id: Name
    episode_id: EpisodeId


class OpenAgentSession(CloseAgentSession):
    task_id: TaskId
    tool_accesses: list[ToolAccess] = Field(default_factory=list)


class TaskInput(Row):
    task_data: Row | None = None


class TypedTask(Body):
    task_id: TaskId
    task_input: TaskInput


class TypedRun(Body):
    episode_id: EpisodeId
    task: TypedTask
