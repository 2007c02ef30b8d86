"""What a failed HTTP reply means: whose fault it is, and whether another attempt can help."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

from gym_core import jsonio

# The wordings of vLLM, SGLang, llama.cpp, TGI, transformers, OpenAI, Anthropic and Gemini. Naming `max_tokens` is not
# enough. Nor is llama.cpp's "Context size has been exceeded", which it says when all its slots together are too full.
_OVERFLOW = re.compile(
    r"maximum context length|context[ _]length[ _]exceeded|exceed_context_size"
    r"|(exceed\w*|longer than|larger than|greater than) [^.]{0,60}(context (length|window|size|limit)|model length)"
    r"|prompt length \d+ exceeds|prompt has \d+ tokens, but the model takes"
    r"|tokens\)? exceeds the maximum allowed length|is too long to fit into the model"
    r"|context length is only|prompt is too long|input is too long"
    r"|`inputs` tokens \+ `max_new_tokens` must be|input token count [^.]{0,30}exceeds"
    r"|max_tokens must be at least 1, got (0|-\d+)\.",
    re.IGNORECASE,
)
_WRONG_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|no such) model\b|not a valid model|server is pinned to"
    r"|DeploymentNotFound|not_found_error model:"
    r"|\bmodel \S{0,200} ?(does not exist|(is |was )?not found)",
    re.IGNORECASE,
)
_WRONG_KEY = re.compile(r"invalid_api_key|(incorrect|invalid) api key|api key not valid", re.IGNORECASE)


class Kind(Enum):
    RATE_LIMITED = auto()
    OVERLOADED = auto()
    BROKEN = auto()
    """A server error, a reset, or a body that is not a reply."""
    OVERFLOW = auto()
    BAD_REQUEST = auto()
    DENIED = auto()
    NOT_FOUND = auto()
    WRONG_MODEL = auto()


@dataclass(slots=True)
class Fault:
    kind: Kind
    message: str
    status: int | None = None
    body: str | None = None
    retry_after: float = 0.0
    timed_out: bool = False

    @property
    def unhealthy(self) -> bool:
        """Whether a server that answers everything like this is down."""
        return self.kind in (Kind.OVERLOADED, Kind.BROKEN)


def classify(status: int, body: str, headers: Mapping[str, str], proven: bool) -> Fault:
    """The fault in a reply. `proven` says that the server has already answered this run's requests."""
    error = _error_in(body)
    # Only the server's own words count: the rest of a body may hold the prompt, or half an answer.
    said = " ".join(map(str, error.values())) if error else body if status != 200 else ""
    code = error.get("code")
    # Gateways send 200 first, and report the upstream's status in the body.
    effective = code if status == 200 and isinstance(code, int) and 400 <= code < 600 else status
    words = " ".join(str(error.get("message") or body or "an empty body").split())[:300]
    return Fault(_kind(effective, said, proven), f"HTTP {status}: {words}", status, body, _retry_after(headers))


def _kind(status: int, body: str, proven: bool) -> Kind:
    if status in (401, 402) or "insufficient_quota" in body or (status == 400 and "credit balance is too low" in body):
        return Kind.DENIED
    if status == 429:
        return Kind.RATE_LIMITED
    if status in (200, 400, 413, 422, 500) and _OVERFLOW.search(body):
        return Kind.OVERFLOW
    if status in (408, 502, 503, 504, 529):
        return Kind.OVERLOADED
    if status < 300 or status >= 500 or status == 409:
        return Kind.BROKEN
    if status < 400 or status in (404, 405):
        if proven:  # A proxy whose server is restarting.
            return Kind.BROKEN
        return Kind.WRONG_MODEL if _WRONG_MODEL.search(body) else Kind.NOT_FOUND
    if not proven and _WRONG_MODEL.search(body):
        return Kind.WRONG_MODEL
    # Once other requests have passed, a 403 is a moderation filter's answer to this one.
    return Kind.DENIED if not proven and (status == 403 or _WRONG_KEY.search(body)) else Kind.BAD_REQUEST


def _error_in(body: str) -> dict[str, Any]:
    try:
        parsed = jsonio.loads(body)
    except ValueError:
        return {}
    error = parsed
    if isinstance(parsed, dict):
        error = parsed.get("error") or parsed.get("detail") or (parsed if "message" in parsed else {})
    if isinstance(error, list):  # Pydantic's findings, each with the input that it is about.
        error = [{key: one[key] for key in one if key != "input"} if isinstance(one, dict) else one for one in error]
    return error if isinstance(error, dict) else {"message": error}


def _retry_after(headers: Mapping[str, str]) -> float:
    value = headers.get("Retry-After", "0")
    try:
        date = parsedate_tz(value)
        seconds = mktime_tz(date) - time.time() if date else float(value)
    except (ValueError, OverflowError):
        return 0.0
    return max(0.0, seconds)
