"""What a failed HTTP reply means: whose fault it is, and whether another attempt can help."""

import contextlib
import re
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from enum import Enum, auto
from typing import Any

from pydantic_core import from_json

# The wordings of vLLM, SGLang, llama.cpp, TGI, transformers and the hosted services. Naming `max_tokens` is not
# enough. Nor is llama.cpp's "Context size has been exceeded", which it says when all its slots together are too full.
_OVERFLOW = re.compile(
    r"maximum context length|context[ _]length[ _]exceeded|exceed_context_size"
    r"|(exceed\w*|longer than|larger than|greater than) [^.]{0,60}(context (length|window|size|limit)|model length)"
    r"|prompt length \d+ exceeds|prompt has \d+ tokens, but the model takes"
    r"|tokens\)? exceeds the maximum allowed length|is too long to fit into the model"
    r"|context length is only|prompt is too long|input is too long"
    r"|`inputs` tokens \+ `max_new_tokens` must be|input token count [^.]{0,30}exceeds"
    r"|max_tokens must be at least 1, got (0|-\d+)\."
    r"|maximum prompt length is|reduce the length of the messages|exceeded model token limit"
    r"|range of input length should be|context window exceeds limit|prompt exceeds max length"
    r"|input tokens exceed the configured limit",
    re.IGNORECASE,
)
_SHORT_OF_MEMORY = re.compile(r"out of memory|\bOOM\b|\bKV[ _-]?(cache|pool)|\bbatch\b", re.IGNORECASE)
_NO_CREDIT = re.compile(
    r"insufficient_quota|enforced_spend_limit_reached|credit balance is too low"
    r"|reached your specified [\w ]{0,30}usage limits"
)
_NO_TOOL_PARSER = re.compile(
    r"--enable-auto-tool-choice|requires (--tool-call-parser|--jinja)|Unsupported param: tools|does not support tools"
)
# How Ollama and llama.cpp say, with status 500, that they could not parse what the model wrote. Some quote it.
_UNPARSED_OUTPUT = re.compile(
    r"error parsing tool call: (?:raw='(.*)', err=)?|Failed to parse input at pos \d+: ?(.*)"
    r"|XML syntax error|failed to parse (?:JSON|XML): |empty function name|incomplete GLM tool call"
    r"|tool '[^']*' not found",
    re.DOTALL,
)
_UNPARSED_CODES = ("tool_use_failed", "json_validate_failed", "output_parse_failed")
_LONGEST_WORDS = 8000
_KEPT_BODY = 4000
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
    NO_TOOL_PARSER = auto()
    REJECTED_OUTPUT = auto()
    """The model has answered, and the server reports its malformed output as an error."""


@dataclass(slots=True)
class Fault:
    kind: Kind
    message: str
    status: int | None = None
    body: str | None = None
    retry_after: float = 0.0
    words: str = ""
    """All that the server said of the error. With `REJECTED_OUTPUT`, it is what the server quotes of the output."""
    timed_out: bool = False
    """True if it was we who stopped waiting."""
    unreachable: bool = False
    """True if the connection could not be made, or was found dead."""

    @property
    def unhealthy(self) -> bool:
        """True if a server that answers every request like this is down."""
        return self.kind in (Kind.OVERLOADED, Kind.BROKEN)


def classify(status: int, body: str, headers: Mapping[str, str], proven: bool, flaw: str = "") -> Fault:
    """Return the fault in a reply. `flaw` says why a reply with status 200 could not be used.

    `proven` is True if the server has already answered one of this run's requests.
    """
    error = _error_in(body)
    shown = str(error.get("message") or (f"{flaw}: {body}" if flaw and body else body) or "an empty body")
    message, kept = f"HTTP {status}: {' '.join(shown[:_LONGEST_WORDS].split())[:300]}", body[:_KEPT_BODY]
    if (output := _rejected_output(status, error)) is not None:
        return Fault(Kind.REJECTED_OUTPUT, message, status, kept, words=output)
    # Only the server's own words count: the rest of a body may hold the prompt, or half an answer.
    if error:
        said = " ".join(map(str, error.values()))[:_LONGEST_WORDS]
    else:
        said = "" if status == 200 else body[:_LONGEST_WORDS]
    code = error.get("code")
    # Gateways send 200 first, and report the upstream's status in the body.
    effective = code if status == 200 and isinstance(code, int) and 400 <= code < 600 else status
    return Fault(_kind(effective, said, proven), message, status, kept, requested_wait(headers), said)


def _rejected_output(status: int, error: dict[str, Any]) -> str | None:
    if "failed_generation" in error or error.get("code") in _UNPARSED_CODES:  # Groq.
        return str(error.get("failed_generation") or "")
    if status == 500 and (found := _UNPARSED_OUTPUT.match(str(error.get("message")))):
        return found[1] or found[2] or ""
    return None


def _kind(status: int, body: str, proven: bool) -> Kind:
    if status in (401, 402) or _NO_CREDIT.search(body):
        return Kind.DENIED
    if status == 429:
        return Kind.RATE_LIMITED
    if status in (400, 422, 500) and _NO_TOOL_PARSER.search(body):
        return Kind.NO_TOOL_PARSER
    is_about_request = status in (400, 413, 422) or (status in (200, 500) and not _SHORT_OF_MEMORY.search(body))
    if is_about_request and _OVERFLOW.search(body):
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
        parsed = from_json(body)  # It refuses deep nesting, which `str` could not follow.
    except ValueError:
        return {}
    if isinstance(parsed, list) and len(parsed) == 1:  # Gemini wraps its error in a list.
        parsed = parsed[0]
    error = parsed
    if isinstance(parsed, dict):
        error = parsed.get("error") or parsed.get("detail") or (parsed if "message" in parsed else {})
    if isinstance(error, list):  # Pydantic's findings, each with the input that it is about.
        error = [{key: one[key] for key in one if key != "input"} if isinstance(one, dict) else one for one in error]
    return error if isinstance(error, dict) else {"message": error}


def requested_wait(headers: Mapping[str, str]) -> float:
    """Return the wait, in seconds, that a `retry-after-ms` or `Retry-After` header asks for, or 0 without one."""
    with contextlib.suppress(KeyError, ValueError):
        return max(0.0, float(headers["retry-after-ms"]) / 1000)
    value = headers.get("Retry-After", "0")
    try:
        date = parsedate_tz(value)
        seconds = mktime_tz(date) - time.time() if date else float(value)
    except (ValueError, OverflowError):
        return 0.0
    return max(0.0, seconds)


_FIELDS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
_NAMES_THE_LIMIT = re.compile(r"max_(completion_|output_|new_)?tokens")
_MOST_ESTIMATES = 3

# Each of these finds one number in a refusal. The wordings are those of vLLM, SGLang, OpenAI, OpenRouter, Anthropic,
# TGI, Groq, DeepSeek and Qwen.
_LONGEST_OUTPUT = re.compile(
    r"(?:supports at most|greater than max_model_len=(?:max_total_tokens=)?|max_tokens: \d+ >"
    r"|max_\w*tokens\W{0,3}must be less than or equal to|range of max_tokens (?:is|should be) \[1,)[ `]*(\d{1,9})\b",
    re.IGNORECASE,
)
_CONTEXT = re.compile(r"(?:context length (?:is|of)|`max_new_tokens` must be <=|(?:\+ \d+|\d tokens) >) (\d{1,9})\b")
# vLLM's "contains at least N" and "You passed N" are left out. It stops counting at the first token too many.
_PROMPT = re.compile(
    r"(?:request has|prompt contains|Given:|context limit:|prompt is too long:|messages resulted in) (\d{1,9})"
    r" (?:input tokens|`inputs` tokens|tokens|\+)"
)
_TOTAL = re.compile(r"requested (?:a total of |about )?(\d{1,9}) tokens")
_OUTPUT = re.compile(r"\b(\d{1,9}) (?:tokens )?(?:in|for) the (?:completion|output)")


def limit_field(body: Mapping[str, Any]) -> str | None:
    """Return the name of the field that holds a request's output limit, if it has one."""
    for name in _FIELDS:
        if type(body.get(name)) is int:
            return name
    return None


def with_limit(body: Mapping[str, Any], field: str, limit: int | None) -> dict[str, Any]:
    """Return a copy of a request with another output limit, or with none."""
    return {name: value for name, value in body.items() if name not in _FIELDS} | ({field: limit} if limit else {})


def longest_output(fault: Fault) -> int | None:
    """Return the highest output limit that the server takes with any prompt, if its refusal states one."""
    return _number(_LONGEST_OUTPUT, fault) if fault.kind in (Kind.OVERFLOW, Kind.BAD_REQUEST) else None


class LimitSearch:
    """Chooses the output limits to try after a request has overflowed the context.

    First comes the room that the refusal's numbers leave. Without numbers the limit is left out, so that the server
    works out the room. If the server insists on a limit, it is halved until it fits.
    """

    def __init__(self, asked: int | None, overflow: Fault) -> None:
        self.overflow = overflow
        self._asked = asked
        self._latest = overflow

    def is_about_limit(self, fault: Fault) -> bool:
        """Note the refusal of the last limit. Return False if it has another cause, which no limit will cure."""
        self._latest = fault
        return fault.kind is Kind.OVERFLOW or (
            fault.kind is Kind.BAD_REQUEST and bool(_NAMES_THE_LIMIT.search(fault.words))
        )

    def __iter__(self) -> Iterator[int | None]:
        limit = self._asked
        for _ in range(_MOST_ESTIMATES):
            if (room := _room(self._latest)) is None:
                break
            limit = min(room, limit - 1) if limit else room  # Some servers want a token to spare.
            if limit < 1:
                return
            yield limit
            if self._latest.kind is not Kind.OVERFLOW:  # The room is below the lowest limit that the server takes.
                return
        if not limit:
            return
        yield None
        if self._latest.kind is not Kind.OVERFLOW:
            while limit := limit // 2:
                yield limit


def _room(fault: Fault) -> int | None:
    context, prompt = _number(_CONTEXT, fault), _number(_PROMPT, fault)
    if prompt is None and (total := _number(_TOTAL, fault)) and (output := _number(_OUTPUT, fault)) is not None:
        prompt = total - output
    return None if context is None or prompt is None else context - prompt


def _number(pattern: re.Pattern[str], fault: Fault) -> int | None:
    found = pattern.search(fault.words)
    return int(found[1]) if found else None
