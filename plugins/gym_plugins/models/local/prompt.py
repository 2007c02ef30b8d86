"""Encoding a request as the tokens that the model reads."""

import base64
import io
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from gym_core import ContextOverflow, GymError, ModelError, Request, to_chat_messages, to_chat_tools
from gym_plugins.models.local.checkpoint import Checkpoint
from gym_plugins.models.local.stitching import Stitcher
from gym_plugins.models.local.template import Message, Template


@dataclass(frozen=True)
class Prompt:
    text: str
    tokens: list[int]
    tools: list[dict[str, Any]]
    images: Any = None
    """The tensors that a processor made of the images."""


class PromptEncoder:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._template = Template(checkpoint.tokenizer, checkpoint.name)
        self._stitcher = Stitcher(checkpoint, self._template)

    def encode(self, request: Request, variables: dict[str, Any]) -> Prompt:
        """Return the prompt for a request. Raises `ContextOverflow` unless it leaves room for a reply."""
        fields = ("reasoning_content", "reasoning", "thinking")
        messages = to_chat_messages(request.input, request.instructions, reasoning_fields=fields)
        tools = to_chat_tools(request.tools)
        pictures = [picture for message in messages for picture in self._take_images(message)]
        text = self._template.render(messages, tools, variables)
        images = None
        if pictures:
            images = self._checkpoint.processor(
                text=[text], images=[pictures], add_special_tokens=False, return_tensors="pt"
            )
            tokens = images.pop("input_ids")[0].tolist()
            images.pop("attention_mask", None)
        else:
            tokens = self._stitcher.tokens(request, messages, tools, variables, text)
        if not tokens:
            raise ModelError("The prompt is empty.", status=400)
        if len(tokens) >= (limit := self._checkpoint.context_length):
            raise ContextOverflow(f"The prompt has {len(tokens)} tokens, and the model's context holds {limit}.")
        return Prompt(text, tokens, tools, images)

    def _take_images(self, message: Message) -> list[Any]:
        """Leave placeholders for a message's images. Without any, its content becomes a string, as templates expect."""
        parts = message["content"] or ""
        if isinstance(parts, str):
            message["content"] = parts
            return []
        if other := [part.get("type") for part in parts if part.get("type") not in ("text", "image_url")]:
            raise ModelError(
                f"Content of type '{other[0]}' needs a server: use --model-type chat with --model-url.", status=400
            )
        urls = [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]
        if not urls:
            message["content"] = "\n".join(part["text"] for part in parts)
            return []
        if isinstance(why_not := self._checkpoint.processor, str):
            raise GymError(
                f"A request has an image, which '{self._checkpoint.name}' cannot be given. {why_not} "
                "Choose a vision model, or use --model-type chat with --model-url."
            )
        message["content"] = [part if part["type"] == "text" else {"type": "image"} for part in parts]
        return [read_image(url) for url in urls]


def read_image(url: str) -> Any:
    """Decode a `data:` URL. Nothing is fetched and no file is opened, since a tool may have written the URL."""
    if not url.startswith("data:"):
        raise ModelError(
            "The model type local reads images from data: URLs only. Others need --model-type chat.", status=400
        )
    pillow = import_module("PIL.Image")  # Only a vision model needs it installed.
    try:
        return pillow.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")
    except (OSError, ValueError):
        raise ModelError("An image's data: URL does not hold a picture in base64.", status=400) from None
