"""Reading the ATIF trajectories that a NeMo Gym manifest lists, as rollout rows."""

import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from gym_core import jsonio
from gym_core.datasets.read import read_placed
from gym_core.errors import GymError, explain
from gym_core.schema import items
from gym_core.schema.items import Item, ToolCall
from gym_core.schema.response import Response, Usage
from gym_core.schema.rollout import TRUNCATIONS
from gym_core.store.rows import PROVENANCE, Row


class _Entry(BaseModel):
    trajectory_path: Path
    task_index: int = Field(alias="_ng_task_index", ge=0, strict=True)
    rollout_index: int = Field(alias="_ng_rollout_index", ge=0, strict=True)
    expected_sha256: str | None = None


class _Part(BaseModel):
    type: str
    text: str = ""


class _Result(BaseModel):
    source_call_id: str | None = None
    content: str | list[_Part] | None = None
    subagent_trajectory_ref: Any = None
    extra: dict[str, Any] | None = None


class _Observation(BaseModel):
    results: list[_Result]


class _Call(BaseModel):
    tool_call_id: str
    function_name: str
    arguments: dict[str, Any]
    extra: dict[str, Any] | None = None


class _Counts(BaseModel):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_prompt_tokens: int | None = None
    total_completion_tokens: int | None = None


class _Step(BaseModel):
    step_id: int
    source: Literal["system", "user", "agent"]
    message: str | list[_Part]
    reasoning_content: str | None = None
    tool_calls: list[_Call] | None = None
    observation: _Observation | None = None
    metrics: _Counts | None = None
    is_copied_context: bool | None = None


class _Trajectory(BaseModel):
    schema_version: str = Field(pattern=r"^ATIF-v1\.")
    session_id: str | None = None
    trajectory_id: str | None = None
    agent: dict[str, Any]
    steps: list[_Step]
    final_metrics: _Counts | None = None
    continued_trajectory_ref: Any = None
    subagent_trajectories: Any = None
    extra: dict[str, Any] | None = None


def rows_in_manifest(manifest: Path) -> Iterator[Row]:
    """Yield a row for each trajectory, with a reward if it reports one. Raises `GymError` if one cannot be graded."""
    for place, line in read_placed(manifest):
        try:
            entry = _Entry.model_validate(line)
        except ValidationError as error:
            raise GymError(f"{manifest}, {place}: this is no entry of an ATIF manifest: {explain(error)}.") from None
        file = manifest.parent / entry.trajectory_path
        try:
            yield _row(entry, file.read_bytes())
        except OSError as error:
            raise GymError(f"{manifest}, {place}: cannot read {file}: {error.strerror}.") from None
        except ValidationError as error:
            raise GymError(f"{file} is not a trajectory of ATIF 1: {explain(error)}.") from None
        except ValueError as error:
            raise GymError(f"{file} cannot be graded: {error}.") from None


def _row(entry: _Entry, content: bytes) -> Row:
    digest = hashlib.sha256(content).hexdigest()
    if entry.expected_sha256 not in (None, digest):
        raise ValueError("it has changed since its manifest was written")
    trajectory = _Trajectory.model_validate(jsonio.loads(content))
    extra, indices = trajectory.extra or {}, {"task_index": entry.task_index, "rollout_index": entry.rollout_index}
    source = extra["nemo_gym"].get("source") if isinstance(extra.get("nemo_gym"), dict) else None
    if isinstance(source, dict) and any(source.get(name, index) != index for name, index in indices.items()):
        raise ValueError("it names another task or rollout than its manifest does")
    if extra.keys() & {"player", "players"} and source:
        raise ValueError("it is of an episode with several players. Give gym eval reverify the run itself")
    if trajectory.continued_trajectory_ref or trajectory.subagent_trajectories:
        raise ValueError("a part of it is in another trajectory")
    start = next(
        (at for at, one in enumerate(trajectory.steps) if one.source == "agent" and not one.is_copied_context), None
    )
    if start is None and "stop_reason" not in extra:
        raise ValueError("it has no step of the agent's")
    steps = [] if start is None else trajectory.steps[start:]
    response = Response(
        output=[item for step in steps for item in _items(step)],
        model=str(trajectory.agent.get("model_name") or ""),
        usage=_usage(trajectory.final_metrics, steps),
    )
    if str(extra.get("stop_reason")) in TRUNCATIONS:
        response.status, response.incomplete_details = "incomplete", {"reason": extra["stop_reason"]}
    provenance = trajectory.model_dump(include={"trajectory_id", "session_id", "schema_version"})
    row = {f"_ng_{name}": index for name, index in indices.items()} | {"response": response.to_dict()}
    reward = {"reward": extra["reward"]} if type(extra.get("reward")) in (int, float) else {}
    return {**row, **reward, PROVENANCE: provenance | {"source_sha256": digest, "projection_status": "complete"}}


def _items(step: _Step) -> Iterator[Item]:
    text = _text(step.message, step)
    if step.source == "agent":
        if step.reasoning_content:
            yield items.reasoning_item(step.reasoning_content)
        if text or not (step.tool_calls or step.reasoning_content):
            yield items.assistant_message(text)
    else:
        yield {"type": "message", "role": step.source, "content": text}
    calls = {one.tool_call_id: _call(one) for one in step.tool_calls or ()}
    yield from map(items.call_item, calls.values())
    for result in step.observation.results if step.observation else ():
        if result.subagent_trajectory_ref or result.source_call_id not in calls:
            raise ValueError(f"step {step.step_id} has an observation that is not the result of one of its calls")
        # NeMo Relay keeps a result that is no text in `extra`.
        value = (result.extra or {}).get("tool_result", "") if result.content is None else _text(result.content, step)
        output = value if isinstance(value, str) else jsonio.dumps(value).decode()
        yield items.call_output(calls[result.source_call_id], output)


def _call(call: _Call) -> ToolCall:
    unparsed = (call.extra or {}).get("raw_arguments")
    arguments = unparsed if isinstance(unparsed, str) else jsonio.dumps(call.arguments).decode()
    return ToolCall(call.function_name, arguments, call.tool_call_id)


def _text(content: str | list[_Part], step: _Step) -> str:
    if isinstance(content, str):
        return content
    if any(part.type != "text" for part in content):
        raise ValueError(f"step {step.step_id} holds more than text")
    return "".join(part.text for part in content)


def _usage(totals: _Counts | None, steps: list[_Step]) -> Usage | None:
    counts = [(totals.total_prompt_tokens, totals.total_completion_tokens)] if totals else []
    if not counts or None in counts[0]:
        measured = [step.metrics or _Counts() for step in steps if step.source == "agent"]
        counts = [(one.prompt_tokens, one.completion_tokens) for one in measured]
    if not counts or any(None in pair for pair in counts):
        return None
    prompt, completion = (sum(count or 0 for count in side) for side in zip(*counts, strict=True))
    return Usage(input_tokens=prompt, output_tokens=completion, total_tokens=prompt + completion)
