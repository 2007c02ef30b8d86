"""Deciding whether the model caused an agent program's exit.

If it did, as by using up the program's turns, the episode is scored. Otherwise the episode is a failure.
"""

import contextlib
import itertools
import re
from dataclasses import dataclass

from gym_core import Request, Response, ToolCall, from_model, text_of
from gym_plugins.sandboxes.bubblewrap import is_refusal

_KILLED = (129, 130, 137, 143)
"""The exit statuses for SIGHUP, SIGINT, SIGKILL and SIGTERM."""
_LAST_LINES = 5
_TURNS, _SPENT = r"(turn|step|iteration|round)s?", r"(exceeded|exhausted|reached)"
_MAXIMUM = r"max(imum)?[ _-]?(number of )?"
_TURN_LIMIT = rf"(({_TURNS}|recursion) limit|{_MAXIMUM}{_TURNS})"
_ALLOWANCE = rf"(budget|(cost|token)s? limit|{_MAXIMUM}(cost|tokens))"
# Claude Code says "Reached max turns (2)" and "Exceeded USD budget (1)", or in JSON "error_max_turns" and
# "error_max_budget_usd". The OpenAI Agents SDK says "Max turns (2) exceeded", and Codex "rollout budget exhausted".
_LIMITS = {
    "max_steps": re.compile(
        rf"\b(error_max_turns|LimitsExceeded|max(imum)? (number of )?{_TURNS}\b(?![=:])"
        rf"|{_TURN_LIMIT}( of \d+)? ?{_SPENT}|{_SPENT} (the |its )?{_TURN_LIMIT})",
        re.IGNORECASE,
    ),
    "max_episode_tokens": re.compile(
        rf"\b(error_max_budget|{_ALLOWANCE} {_SPENT}|{_SPENT} (\w+ ){{0,2}}{_ALLOWANCE})", re.IGNORECASE
    ),
}
_MISBEHAVED = re.compile(r"\bModel(Behavior|Refusal)Error\b|GuardrailTripwireTriggered\b")
"""The OpenAI Agents SDK's exceptions for what a model has said."""
_OUTSIDE_CAUSE = re.compile(
    r"\b(\w*Connect\w*Error|ImportError|ModuleNotFoundError|(openai|anthropic|litellm)\.[\w.]*Error|API Error):"
    r"|\bECONN(REFUSED|RESET)\b|\bENOSPC\b|No space left on device|Disk quota exceeded|Too many open files"
)
_SENDS_SIGNALS = re.compile(r"(\b|\\n)p?kill(all|pg)?\b")


@dataclass(frozen=True)
class ProgramExit:
    status: int
    """Negative if the program's keeper was killed."""
    output: str
    """The end of what the program printed."""
    ran_out_of_memory: bool = False

    def is_caused_by_model(self, request: Request, response: Response, model_erred: bool) -> bool:
        """Return True if the model is why a program that it has answered ended with a status other than 0."""
        calls = _last_calls(response)
        results = {item["call_id"]: text_of(item["output"]) for item in response.output if "output" in item}
        offered = tuple(spec["name"] for spec in request.tools or () if "name" in spec)
        own_calls = [call for call in calls if call.call_id not in results and not call.name.endswith(offered)]
        if self.status < 0 or self.status in _KILLED:
            return any(self.ran_out_of_memory or _SENDS_SIGNALS.search(call.arguments) for call in own_calls)
        message = self.message(response)
        if model_erred or _limit_in(message) or _MISBEHAVED.search(message):
            return True
        if _OUTSIDE_CAUSE.search(message):
            return False
        was_wrong = any(results.get(call.call_id, "").startswith('{"error":') for call in calls)
        is_named = any(_is_named(call, "\n".join(self._last_lines())) for call in own_calls)
        return is_named or (not is_refusal(message) and (not calls or was_wrong))

    def stop_reason(self, response: Response) -> str | None:
        """Return the stop reason of an episode that the program has cut short, or None if the model had finished."""
        limit, was_working = _limit_in(self.message(response)), bool(_last_calls(response))
        if self.status:
            return limit or ("incomplete" if was_working else None)
        return limit if was_working else None

    def _last_lines(self) -> list[str]:
        _, is_traceback, trace = self.output.rpartition("Traceback (most recent call last):")
        return trace.splitlines() if is_traceback else self.output.strip().splitlines()[-_LAST_LINES:]

    def message(self, response: Response) -> str:
        """Return the last lines, without a traceback's source code and whatever only repeats the model's answer."""
        answer = response.text
        return "\n".join(line for line in self._last_lines() if not line.startswith("  ") and line not in answer)


def _limit_in(message: str) -> str | None:
    return next((reason for reason, words in _LIMITS.items() if words.search(message)), None)


def _last_calls(response: Response) -> list[ToolCall]:
    """Return the tool calls of the model's last turn. A final answer has none."""
    backwards = itertools.dropwhile(lambda item: not from_model(item), reversed(response.output))
    return Response(output=list(itertools.takewhile(from_model, backwards))).tool_calls


def _is_named(call: ToolCall, error: str) -> bool:
    """Return True if an error names the tool, or quotes one of its arguments."""
    words = [call.name]
    with contextlib.suppress(ValueError):
        words += [value for value in call.parse().values() if isinstance(value, str) and 2 < len(value) < len(error)]
    return any(re.search(rf"(?<!\w){re.escape(word)}(?!\w)", error) for word in words)
