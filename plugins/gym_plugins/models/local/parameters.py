"""The generation parameters of a request, with defaults for those that it leaves out."""

import json
import logging
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from gym_core import ModelError, Request
from gym_plugins.models.local.options import Options

logger = logging.getLogger(__name__)

_ONLY_WHEN_SAMPLING = ("top_p", "top_k", "min_p", "seed")
_NEEDS_A_SERVER = (
    *("conversation", "max_tool_calls", "previous_response_id", "prompt"),
    *("allowed_token_ids", "bad_words", "ignore_eos", "include_stop_str_in_output", "logit_bias", "min_tokens"),
    *("stop_token_ids", "use_beam_search", "response_format", "structured_outputs"),
    *("guided_choice", "guided_grammar", "guided_json", "guided_regex"),
)
"""The parameters of OpenAI's API and of vLLM that change a reply, and that are not implemented here."""


class Parameters(BaseModel):
    max_output_tokens: int = Field(ge=1)
    temperature: float = Field(default=0, ge=0)
    top_p: float = Field(default=1, gt=0, le=1)
    top_k: int = 0
    min_p: float = Field(default=0, ge=0, le=1)
    repetition_penalty: float = Field(default=1, gt=0)
    presence_penalty: float = 0
    frequency_penalty: float = 0
    seed: int | None = None
    stop: Annotated[
        list[Annotated[str, Field(min_length=1)]], BeforeValidator(lambda one: [one] if isinstance(one, str) else one)
    ] = []
    tool_choice: Literal["auto", "none"] = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = {}


class ParameterReader:
    """Reads the parameters of requests. It refuses those that it cannot honour, and warns once of each unknown one."""

    def __init__(self, options: Options, recommended: Mapping[str, Any]) -> None:
        self._options = options
        self._recommended = recommended
        self._reported: set[str] = set()

    def read(self, request: Request, repeated: bool = False) -> Parameters:
        """Return a request's parameters.

        The checkpoint's recommended sampling applies only if the request has no temperature, so that a temperature of 1
        means unaltered.

        `repeated` says that the same request may come again, and should then get another sample.
        """
        extra = {name: value for name, value in from_metadata(request, "extra_body").items() if value is not None}
        if limit := extra.pop("max_completion_tokens", None) or extra.pop("max_tokens", None):
            extra["max_output_tokens"] = limit
        asked = extra | request.to_dict()
        _refuse_unsupported(asked)
        self._report(extra)
        defaults: dict[str, Any] = {"max_output_tokens": self._options.default_max_output_tokens}
        if "temperature" not in asked:
            is_sampled = repeated or any(name in asked for name in _ONLY_WHEN_SAMPLING)
            defaults |= {"temperature": float(is_sampled), **self._recommended}
        try:
            parameters = Parameters.model_validate(defaults | asked)
        except ValidationError as error:
            finding = error.errors()[0]
            raise ModelError(f"The request's '{finding['loc'][0]}' is wrong: {finding['msg']}.", status=400) from None
        effort = _member(asked, "reasoning", "effort")
        parameters.chat_template_kwargs = (
            self._options.chat_template_kwargs
            | ({"reasoning_effort": effort} if effort else {})
            | parameters.chat_template_kwargs
            | from_metadata(request, "chat_template_kwargs")
        )
        return parameters

    def _report(self, extra: dict[str, Any]) -> None:
        unknown = extra.keys() - Parameters.model_fields.keys() - set(_NEEDS_A_SERVER)
        for name in sorted(unknown - self._reported):
            logger.warning("The model type local ignores '%s'. A server may honour it: see --model-url.", name)
        self._reported |= unknown


def _refuse_unsupported(asked: dict[str, Any]) -> None:
    unsupported = [name for name in _NEEDS_A_SERVER if asked.get(name)]
    if asked.get("tool_choice", "auto") not in ("auto", "none"):
        unsupported.append("tool_choice")
    if _member(asked, "text", "format") not in (None, {"type": "text"}):
        unsupported.append("text.format")
    if unsupported:
        raise ModelError(
            f"The model type local cannot honour the request's '{unsupported[0]}'. "
            "Leave it out, or serve the model and use --model-url.",
            status=400,
        )


def _member(asked: dict[str, Any], name: str, key: str) -> Any:
    return asked[name].get(key) if isinstance(asked.get(name), dict) else None


def from_metadata(request: Request, name: str) -> dict[str, Any]:
    """Return the mapping that a request has under this name in its metadata, as JSON or as a dict."""
    value = (request.metadata or {}).get(name) or {}
    try:
        value = json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ModelError(f"The request's metadata.{name} is not JSON: {error}.", status=400) from None
    if not isinstance(value, dict):
        raise ModelError(f"The request's metadata.{name} must be a JSON object.", status=400)
    return value
