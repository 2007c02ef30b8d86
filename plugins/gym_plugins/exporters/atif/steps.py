"""A rollout's items as ATIF steps: one for each message to the model, and one for each of its turns."""

import base64
import hashlib
import itertools
import mimetypes
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from gym_core import TOKEN_FIELDS, Response, Rollout, ToolCall, from_model, text_of
from gym_plugins.exporters.atif.turns import step_rewards_of

Item = dict[str, Any]
Step = dict[str, Any]

_IMAGE_TYPES = ("image/jpeg", "image/png", "image/gif", "image/webp")
_INLINE_IMAGE = re.compile(r"data:image/(jpeg|png|gif|webp);base64,([A-Za-z0-9+/]+={0,2})")
_TOKEN_FIELDS = dict(zip(TOKEN_FIELDS, ("prompt_token_ids", "completion_token_ids", "logprobs"), strict=True))


def steps_of(rollout: Rollout, folder: Path) -> list[Step]:
    """Return a rollout's steps. Inline images are written to `folder`, since ATIF only refers to images."""
    request = rollout.request
    steps: list[Step] = [{"source": "system", "message": request.instructions}] if request.instructions else []
    callers: dict[str, Step] = {}
    groups = _groups(rollout.response.output)
    rewards = iter(step_rewards_of(rollout, [len(group) for group in groups if from_model(group[0])]))
    for group, metrics in [*((one, None) for one in _groups(request.input)), *_with_usage(rollout, groups)]:
        item = group[0]
        if from_model(item):
            steps.append(_turn(group, metrics, None if metrics is None else next(rewards, None)))
            callers |= {call["tool_call_id"]: steps[-1] for call in steps[-1].get("tool_calls", ())}
        elif "output" in item:
            result = {"content": _content(item.get("output"), folder)}
            if caller := callers.get(item.get("call_id", "")):
                result["source_call_id"] = item.get("call_id", "")
                caller.setdefault("observation", {"results": []})["results"].append(result)
            else:
                steps.append({"source": "system", "message": "", "observation": {"results": [result]}})
        else:
            source = "user" if item["role"] == "user" else "system"
            steps.append({"source": source, "message": _content(item.get("content"), folder)})
    steps = steps or [{"source": "agent", "message": ""}]  # ATIF has no empty trajectory.
    return [{"step_id": number, **step} for number, step in enumerate(steps, 1)]


def moves_of(rollout: Rollout, trajectory_ids: dict[str, str]) -> list[Step]:
    """Return the steps of an episode with players. Each is one move, and refers to its player's own trajectory."""
    moved = [player for player, _ in itertools.groupby(item["player"] for item in rollout.response.output)]
    steps = [
        {
            "source": "system",
            "message": f"The player {player} moves.",
            "observation": {"results": [{"subagent_trajectory_ref": [{"trajectory_id": trajectory_ids[player]}]}]},
        }
        for player in moved
    ]
    steps = steps or [{"source": "system", "message": "No player moved."}]
    return [{"step_id": number, **step} for number, step in enumerate(steps, 1)]


def _groups(items: list[Item]) -> list[list[Item]]:
    """Group the model's adjacent items into turns. An item with token ids ends a turn, and other items stand alone."""
    groups: list[list[Item]] = []
    for item in items:
        if groups and from_model(item) and from_model(last := groups[-1][-1]) and not last.get("prompt_token_ids"):
            groups[-1].append(item)
        else:
            groups.append([item])
    return groups


def _with_usage(rollout: Rollout, groups: list[list[Item]]) -> Iterator[tuple[list[Item], dict[str, Any]]]:
    """Yield each group of the response with its metrics. Turns get token counts only if they match the calls."""
    calls = [call for call in rollout.calls if call.items]
    match = [call.items for call in calls] == [len(group) for group in groups if from_model(group[0])]
    remaining = iter(calls if match else ())
    for group in groups:
        metrics: dict[str, Any] = {new: one[old] for one in group for old, new in _TOKEN_FIELDS.items() if one.get(old)}
        if from_model(group[0]) and (call := next(remaining, None)):
            metrics["prompt_tokens"], metrics["completion_tokens"] = call.input_tokens, call.output_tokens
            metrics["cached_tokens"] = call.cached_tokens
        yield group, {name: value for name, value in metrics.items() if value is not None}


def _turn(items: list[Item], metrics: dict[str, Any] | None, reward: float | None) -> Step:
    """Return one turn as a step. `metrics` is None for a turn in the prompt, which the model did not write."""
    turn = Response(output=items)
    others = [
        {name: value for name, value in one.items() if name not in _TOKEN_FIELDS}
        for one in items
        if one.get("type", "message") not in ("message", "reasoning", "function_call")
    ]
    optional = {
        "reasoning_content": turn.reasoning,
        "tool_calls": [_call(call) for call in turn.tool_calls],
        "metrics": metrics,
        "is_copied_context": metrics is None,
        "extra": ({"items": others} if others else {}) | ({} if reward is None else {"step_reward": reward}),
    }
    return {"source": "agent", "message": turn.text, **{name: one for name, one in optional.items() if one}}


def _call(call: ToolCall) -> dict[str, Any]:
    named = {"tool_call_id": call.call_id, "function_name": call.name}
    try:
        arguments = call.parse()
        if orjson.loads(orjson.dumps(arguments)) == arguments:  # No NaN, huge number or endless nesting.
            return named | {"arguments": arguments}
    except (ValueError, TypeError):
        pass
    return named | {"arguments": {}, "extra": {"raw_arguments": call.arguments}}


def _content(content: Any, folder: Path) -> Any:
    if not isinstance(content, list):
        return content or ""
    parts = [_part(part, folder) for part in content]
    return text_of(parts) if all("text" in part for part in parts) else parts


def _part(part: dict[str, Any], folder: Path) -> dict[str, Any]:
    url = str(part.get("image_url") or "")
    if (inline := _INLINE_IMAGE.fullmatch(url)) and len(inline[2]) % 4 == 0:
        image = base64.b64decode(inline[2])
        name = f"images/{hashlib.sha256(image).hexdigest()}.{inline[1]}"
        (folder / "images").mkdir(exist_ok=True)
        (folder / name).write_bytes(image)
        return {"type": "image", "source": {"media_type": f"image/{inline[1]}", "path": name}}
    if url.startswith(("http://", "https://")) and (kind := mimetypes.guess_type(url)[0]) in _IMAGE_TYPES:
        return {"type": "image", "source": {"media_type": kind, "path": url}}
    return {"type": "text", "text": part.get("text", f"[{part.get('type')}]") or ""}
