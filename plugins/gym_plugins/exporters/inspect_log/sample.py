"""A rollout as one of Inspect's samples. Its task is the sample's id, and its repeat the epoch."""

import itertools
import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from urllib.parse import quote

import orjson

from gym_core import Response, Rollout, ToolCall, from_model, text_of
from gym_plugins.exporters.atif import step_rewards_of

Item = dict[str, Any]

_STOP_REASONS = {
    "completed": "stop",
    "max_output_tokens": "max_tokens",
    "context_overflow": "model_length",
    "content_filter": "content_filter",
}
_TARGETS = ("answer", "expected_answer")
_SUMMARY_FIELDS = ("id", "epoch", "model_usage", "total_time")
_SUMMARY_LENGTH = 1000


def samples_of(rollout: Rollout, parts: Collection[str]) -> Iterator[dict[str, Any]]:
    """Yield a rollout's sample, or one for each of its players. `parts` names those of its environment's reward."""
    if not rollout.players:
        yield _sample(rollout, _values(rollout, parts))
    for player, role in rollout.players.items():
        own = rollout.of_player(player)
        # The environment's scores are of the players that count in its mean, so that they average to it.
        values = _values(own, parts) if player in (rollout.policy_players or rollout.players) else {}
        if own.verdict and not own.verdict.masked:
            values[f"{rollout.environment}/players/{player}"] = own.verdict.reward
        sample = _sample(own, values)
        sample["id"] = f"{sample['id']}-{quote(player, safe='')}"
        sample["metadata"] |= {"player": player, "role": role}
        yield sample


def _values(rollout: Rollout, parts: Collection[str]) -> dict[str, float]:
    """Return a rollout's scores by name: `verify`'s reward, and then the total and the other parts if there are any."""
    verdict, name = rollout.verdict, rollout.environment
    if not verdict or verdict.masked:
        return {}
    others = {f"{name}/parts/{part}": verdict.parts.get(part, 0.0) for part in parts if part != "verify"}
    return {name: verdict.verify_reward} | ({f"{name}/total": verdict.reward} if others else {}) | others


def _sample(rollout: Rollout, values: dict[str, float]) -> dict[str, Any]:
    """Return one conversation as a sample, with these scores. The first of them carries the verdict's details."""
    request, response, verdict, timing = rollout.request, rollout.response, rollout.verdict, rollout.timing
    instructions = [{"role": "system", "content": request.instructions}] if request.instructions else []
    sizes = [len(list(items)) for is_turn, items in itertools.groupby(response.output, from_model) if is_turn]
    prompt = list(_messages([*instructions, *request.input]))
    generated = list(_messages(response.output, step_rewards_of(rollout, sizes)))
    last = [message for message in generated if message["role"] == "assistant"][-1:]
    fields = (verdict.details if verdict else {}) | dict(rollout.task)
    model, stop_reason = response.model or "unknown", _STOP_REASONS.get(rollout.stop_reason, "unknown")
    counts = ("input_tokens", "output_tokens", "total_tokens")
    sample: dict[str, Any] = {
        "id": rollout.task_index,
        "epoch": rollout.rollout_index + 1,
        "input": prompt or "",
        "target": next((_text(fields[name]) for name in _TARGETS if fields.get(name) is not None), ""),
        "messages": prompt + generated,
        "output": {"model": model, "choices": [{"message": one, "stop_reason": stop_reason} for one in last]},
        "scores": {name: {"value": value, "answer": None} for name, value in values.items()},
        "metadata": {
            "environment": rollout.environment,
            "task_id": rollout.task_id,
            "stop_reason": rollout.stop_reason,
            "masked": bool(verdict and verdict.masked),
            "task": dict(rollout.task),
        },
        "model_usage": {model: {name: getattr(response.usage, name) for name in counts}} if response.usage else {},
        "total_time": timing.queued + timing.model + timing.tools + timing.grader or None,
        "events": [],
        "attachments": {},
        "store": {},
    }
    if verdict and values:
        answer = verdict.details.get("extracted_answer")
        rewards = {
            "reward_components": verdict.components,
            "reward_weights": verdict.weights,
            "step_rewards": verdict.step_rewards,
        }
        sample["scores"][next(iter(values))] |= {
            "answer": None if answer is None else _text(answer),
            "metadata": verdict.details | {name: one for name, one in rewards.items() if one},
        }
    if failure := rollout.failure:
        message = f"{failure.stage}: {failure.type}: {failure.message}"
        traceback = failure.traceback or ""
        sample["error"] = {"message": message, "traceback": traceback, "traceback_ansi": traceback}
    return sample


def summary_of(sample: dict[str, Any]) -> dict[str, Any]:
    """Return what Inspect lists of a sample without opening it."""
    asked = next((one["content"] for one in reversed(sample["input"]) if one["role"] == "user"), "")
    return {
        **{name: sample[name] for name in _SUMMARY_FIELDS},
        "input": text_of(asked)[:_SUMMARY_LENGTH],
        "target": sample["target"][:_SUMMARY_LENGTH],
        "scores": {name: {"value": one["value"], "answer": one["answer"]} for name, one in sample["scores"].items()},
        "metadata": {name: value for name, value in sample["metadata"].items() if name != "task"},
        "error": sample.get("error", {}).get("message"),
        "completed": True,
        "message_count": len(sample["messages"]),
    }


def _messages(items: list[Item], step_rewards: Sequence[float] = ()) -> Iterator[dict[str, Any]]:
    names: dict[str, str] = {}
    rewards = iter(step_rewards)
    for is_turn, group in itertools.groupby(items, from_model):
        if is_turn:
            turn = Response(output=list(group))
            names |= {call.call_id: call.name for call in turn.tool_calls}
            yield _assistant(turn, next(rewards, None))
            continue
        for item in group:
            if "output" in item:
                call, content = str(item.get("call_id")), _content(item.get("output"))
                yield {"role": "tool", "content": content, "tool_call_id": call, "function": names.get(call)}
            else:
                yield {"role": "user" if item["role"] == "user" else "system", "content": _content(item.get("content"))}


def _assistant(turn: Response, step_reward: float | None) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": turn.text}
    if reasoning := turn.reasoning:
        message["content"] = [{"type": "reasoning", "reasoning": reasoning}, {"type": "text", "text": turn.text}]
    if calls := turn.tool_calls:
        message["tool_calls"] = [_call(call) for call in calls]
    usual = ("message", "reasoning", "function_call")
    if others := [one for one in turn.output if one.get("type", "message") not in usual]:
        message["metadata"] = {"items": others}
    if step_reward is not None:
        message.setdefault("metadata", {})["step_reward"] = step_reward
    return message


def _call(call: ToolCall) -> dict[str, Any]:
    named = {"id": call.call_id, "function": call.name, "type": "function"}
    try:
        arguments = call.parse()
        if orjson.loads(orjson.dumps(arguments)) == arguments:  # No NaN, huge number or endless nesting.
            return named | {"arguments": arguments}
    except (ValueError, TypeError):
        pass
    return named | {"arguments": {}, "parse_error": f"The arguments are not a plain JSON object: {call.arguments}"}


def _content(content: Any) -> Any:
    if not isinstance(content, list):
        return content or ""
    return [
        {"type": "image", "image": part["image_url"]}
        if isinstance(part.get("image_url"), str)
        else {"type": "text", "text": part.get("text", f"[{part.get('type')}]") or ""}
        for part in content
    ]


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
