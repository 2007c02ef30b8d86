"""The images in a request."""

import base64
import io
from importlib import import_module
from typing import Any

from gym_core import ModelError


def read_image(url: str) -> Any:
    """The picture in a `data:` URL. Nothing is fetched and no file is opened, since a tool may have written the URL."""
    if not url.startswith("data:"):
        raise ModelError(
            "The model type local reads images from data: URLs only. Others need --model-type chat.", status=400
        )
    pillow = import_module("PIL.Image")  # Only a vision model needs it installed.
    try:
        return pillow.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB")
    except (OSError, ValueError):
        raise ModelError("An image's data: URL does not hold a picture in base64.", status=400) from None
