"""A conversation as the text that a program reads on stdin."""

from typing import Any

from gym_core import Request, from_model, text_of


def as_text(request: Request) -> str:
    """The messages, with a blank line between them. Once the model has spoken, each says whose it is."""
    said = [("System", request.instructions)] if request.instructions else []
    said += [_line(item) for item in request.input if item.get("type") != "reasoning"]
    is_dialogue = any(map(from_model, request.input))
    return "\n\n".join(f"{who}: {text}" if is_dialogue else text for who, text in said)


def _line(item: dict[str, Any]) -> tuple[str, str]:
    if item.get("type") == "function_call":
        return "Tool call", f"{item.get('name')} {item.get('arguments')}"
    if item.get("type") == "function_call_output":
        return "Tool result", text_of(item.get("output"))
    return item.get("role", "assistant").capitalize(), text_of(item.get("content"))
