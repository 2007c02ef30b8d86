"""A stored row's conversation as plain steps, for the page, the terminal and the text index alike."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from gym_core import jsonio
from gym_core.reasoning import split_reasoning
from gym_core.schema import items as tokens
from gym_core.store.rows import PARAMS, Row, StoredRow

# No SVG, which is a document, and no address, which would be a request to whoever wrote the task.
_PICTURE = re.compile(r"data:image/(png|jpeg|gif|webp);base64,")


@dataclass(slots=True)
class Step:
    kind: str
    """`system`, `user`, `assistant`, `reasoning`, `call`, `result` or `other`."""
    text: str
    name: str = ""
    """The tool of a call or a result, or the type of an item that we do not know."""
    images: list[str] = field(default_factory=list)
    """Each is a `data:` URL."""


def steps_of(row: StoredRow) -> list[Step]:
    params, response = row.get(PARAMS) or {}, row.response
    given = params.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    steps = [Step("system", as_text(params["instructions"]))] if params.get("instructions") else []
    tools: dict[str, str] = {}
    for item in (*items, *(response.get("output") or ())):
        steps += _steps(item, tools)
    return steps


def as_text(value: Any) -> str:
    """Values reach the page as text, because JavaScript would round a long integer."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def arguments_of(step: Step) -> list[tuple[str, str]] | None:
    """A call's arguments by name, unless what the model wrote is no JSON object."""
    with contextlib.suppress(ValueError, RecursionError):
        if step.kind == "call" and isinstance(arguments := jsonio.loads(step.text), dict):
            return [(name, as_text(value)) for name, value in arguments.items()]
    return None


def _steps(item: Row, tools: dict[str, str]) -> Iterator[Step]:
    kind, role = item.get("type"), item.get("role")
    if kind == "reasoning":
        yield _content("reasoning", item.get("content") or item.get("summary"))
    elif kind == "function_call":
        tools[str(item.get("call_id"))] = name = as_text(item.get("name") or "")
        yield Step("call", as_text(item.get("arguments") or ""), name)
    elif kind == "function_call_output":
        yield _content("result", item.get("output"), tools.get(str(item.get("call_id")), ""))
    elif role == "assistant":
        said = _content("assistant", item.get("content"))
        reasoning, answer = split_reasoning(said.text)
        if reasoning:
            yield Step("reasoning", reasoning)
            said.text = answer.strip()
        if said.text or not reasoning:
            yield said
    elif role in ("user", "system", "developer"):
        yield _content("user" if role == "user" else "system", item.get("content"))
    else:
        shown = {name: value for name, value in item.items() if name not in tokens.FIELDS}
        yield Step("other", as_text(shown), as_text(kind or role or ""))


def _content(kind: str, content: Any, name: str = "") -> Step:
    step, texts = Step(kind, "", name), []
    for part in content if isinstance(content, list) else () if content is None else (content,):
        if not isinstance(part, dict):
            texts.append(as_text(part))
        elif (text := part.get("text", part.get("refusal"))) is not None:
            texts.append(as_text(text))
        elif address := part.get("image_url"):
            address = as_text(address.get("url") if isinstance(address, dict) else address)
            if _PICTURE.match(address):
                step.images.append(address)
            else:
                texts.append(f"[image, not shown: {address[:200]}]")
        else:
            texts.append(f"[{as_text(part)[:500]}]")
    step.text = "\n".join(texts)
    return step
