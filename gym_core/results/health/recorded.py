"""The evidence in one of our rows, from `_gym.calls` and the transcript."""

from gym_core.datasets.read import Row
from gym_core.datasets.rows import META
from gym_core.results.health.evidence import Call, Evidence, Turn, has_text
from gym_core.schema.items import Item, from_model
from gym_core.schema.rollout import UNANSWERED


def plain_tokens(row: Row) -> tuple[int, int, int, int] | None:
    """For a row on which every check is sure to pass: its input and output tokens, then those of all its calls.

    Nearly every row of a run is one, and this tells so without building its evidence.
    """
    meta, response = row[META], row["response"]
    said = list(filter(from_model, response["output"]))
    end = steps = prompt = completion = other_prompt = other_completion = 0
    for call in meta["calls"]:
        given, made = call.get("input_tokens"), call.get("output_tokens")
        if call["ended"] != "completed" or not made or given is None:
            return None
        if items := call.get("items"):
            end += items
            if end > len(said) or not _is_answer(said[end - 1]):
                return None
            steps += 1
            prompt += given
            completion += made
        elif items is None:
            other_prompt += given
            other_completion += made
        else:
            return None
    usage = response.get("usage")
    if not (usage and steps and steps == meta["steps"] and end == len(said)):
        return None
    if usage.get("input_tokens") != prompt or usage.get("output_tokens") != completion:
        return None
    return prompt, completion, prompt + other_prompt, completion + other_completion


def recorded_evidence(row: Row) -> Evidence | None:
    """None for a row that does not record the policy's calls."""
    stored, steps = row[META].get("calls", ()), row[META]["steps"]
    said = [item for item in row["response"]["output"] if from_model(item)]
    made = [one["items"] for one in stored if "items" in one]
    if not made:
        return None if said or steps else Evidence(turns=())
    is_split = sum(made) == len(said)  # Or the agent has returned something else than all that the model said.
    is_replayed = row["response"].get("model") == "replay"  # No model was called, so none has counted tokens.
    turns: list[Turn] = []
    calls, owned, start = [], [], 0
    for position, one in enumerate(stored):
        if one["ended"] == "cancelled":  # Its caller had lost interest.
            continue
        call = _call(position, one)
        call.owes_counts &= not ("items" in one and is_replayed)
        calls.append(call)
        if "items" in one:
            owned.append(call)
        if "items" in one and not call.failed:
            output, start = said[start : start + one["items"]], start + one["items"]
            call.has_content = any(map(_is_answer, output)) if is_split else None
            turns.append(Turn(len(turns) + 1, is_split and not (call.has_content or has_text(output)), True))
    miscount = {"kind": "missing_captured_call", "steps": steps, "calls": len(made)}
    return Evidence(
        turns=turns,
        turns_are_read=is_split,
        calls=calls,
        calls_are_all=True,
        owned=owned,
        owned_are_all=True,
        in_turns=[call for call in owned if not call.failed],
        in_turns_are_all=True,
        mismatches=[] if steps == len(made) else [(None, miscount)],
    )


def _call(position: int, stored: Row) -> Call:
    ended = stored["ended"]
    failed = ended in UNANSWERED
    return Call(
        position=position,
        name=str(position),
        model=stored["role"],
        started=position,
        status=stored.get("http_status"),
        error=ended if failed else None,
        failed=failed,
        prompt_tokens=stored.get("input_tokens"),
        completion_tokens=stored.get("output_tokens"),
        owes_counts=not failed,
        cut_off_by=ended if ended == "max_output_tokens" else None,
    )


def _is_answer(item: Item) -> bool:
    """Text for the user, or a call of any kind."""
    kind = item.get("type", "message")
    if kind != "message":
        return bool(kind != "reasoning")
    return has_text(item.get("content"))
