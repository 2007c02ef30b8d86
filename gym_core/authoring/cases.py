"""Verifier cases: episodes written down with the reward that they must get."""

import itertools
import json
import math
import re
import sysconfig
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, FiniteFloat, ValidationError, model_validator

from gym_core.authoring.harness import Harness
from gym_core.authoring.scripted import ScriptedModel, from_script
from gym_core.datasets.read import read_placed
from gym_core.errors import GymError, did_you_mean, explain
from gym_core.files import replacing
from gym_core.plan.spec import Selection
from gym_core.schema.items import from_model
from gym_core.schema.response import Response
from gym_core.schema.rollout import POLICY, Failure, Rollout


class Case(BaseModel):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    name: str
    kind: Literal["full_reward", "zero_reward", "malformed", "determinism"] | None = None
    task: dict[str, Any] | int = 0
    """A row. A number is the index of one of the environment's example tasks, whatever a command's flags choose."""
    turns: list[Any] | str = []
    models: dict[str, list[str] | str] = {}
    """What the judge, or the model of another role, says."""
    request: dict[str, Any] | None = None
    """NeMo Gym's form, in place of `task` and `turns`: a row with the model's `response` in it."""
    expected_reward: FiniteFloat | dict[str, FiniteFloat] | None = None
    """The reward that `verify` must give, before any other is added. With several players, one for each."""
    expected_error: str | None = None

    @property
    def expected_rewards(self) -> list[float]:
        """The numbers in `expected_reward`."""
        expected = self.expected_reward
        return list(expected.values()) if isinstance(expected, dict) else [] if expected is None else [expected]

    @model_validator(mode="after")
    def _unpack_request(self) -> Self:
        if self.request is not None:
            self.task = {name: value for name, value in self.request.items() if name != "response"}
            output = Response.model_validate(self.request.get("response") or {"output": []}).output
            self.turns = [
                Response(output=list(turn)) for is_models, turn in itertools.groupby(output, from_model) if is_models
            ]
        return self

    def model(self) -> ScriptedModel:
        model = from_script(self.turns)
        model.roles = {role: from_script(script) for role, script in self.models.items()}
        return model


@dataclass
class CaseResult:
    case: Case
    reward: float | None = None
    """The reward that `verify` gave. With several players it is their mean, and `players` has each one's."""
    players: dict[str, float] = field(default_factory=dict)
    error: str | None = None
    mistake: str | None = None
    """A sign that the case does not test what its author meant."""


def cases_file(selection: Selection) -> Path | None:
    """Return the entry's own file of cases. The cases of an entry that it builds on assume other tasks and options."""
    entry = selection.entries[0] if selection.entries else None
    return entry.path(entry.get("cases")) if entry and entry.get("cases") and not entry.is_plain_flavor else None


def worst_and_best_reward(selection: Selection) -> tuple[float, float]:
    low, high = selection.reward_scale.ends
    return (low, high) if selection.reward_scale.higher_is_better else (high, low)


def read_cases(selection: Selection) -> list[Case]:
    path = cases_file(selection)
    if path is None:
        return []
    cases: list[Case] = []
    for place, row in read_placed(path):
        try:
            if unknown := [key for key in row if key not in Case.model_fields]:
                raise GymError(f"unknown key '{unknown[0]}'.{did_you_mean(unknown[0], Case.model_fields)}")
            cases.append(Case.model_validate({"name": place} | row))
            cases[-1].model()  # This checks the turns.
        except (ValidationError, GymError) as error:
            problem = f"{explain(error)}." if isinstance(error, ValidationError) else error
            raise GymError(f"{path}, {place}: {problem}") from None
    return cases


def script_every_player(harness: Harness) -> None:
    """Let a script take the turns of all players, even of one for which the settings name another model."""
    players = dict.fromkeys(harness.workload.players, POLICY)
    harness.components.workloads[harness.selection.name] = replace(harness.workload, players=players)


def play_cases(harness: Harness) -> list[CaseResult]:
    script_every_player(harness)
    results = [CaseResult(case) for case in read_cases(harness.selection)]
    playable = []
    for result in results:
        try:
            playable.append((result, harness.case_line(result.case.task)))
        except GymError as error:
            result.error = str(error)
    rollouts = harness.play_each([(line, result.case.model()) for result, line in playable]) if playable else []
    for (result, _), rollout in zip(playable, rollouts, strict=True):
        if cause := describe_error(rollout):
            result.error = cause
        else:
            result.reward, result.players = rollout.verify_reward, player_rewards(rollout)
            result.mistake = _find_mistake(result.case, rollout, harness.workload.tools)
    return results


def player_rewards(rollout: Rollout) -> dict[str, float]:
    """Return the reward that `verify` gave each player. It is empty for a failure, and where there are no players."""
    return {name: one.verify_reward for name, one in rollout.verdict.players.items()} if rollout.verdict else {}


def describe_error(rollout: Rollout) -> str | None:
    """Describe a tool's exception, which a run survives but which may be a bug, or else the failure, if any."""
    if rollout.tool_errors:
        error = rollout.tool_errors[0]
        file, _, line = error.place.rpartition(":")
        return f"the tool {error.tool} raised {error.type} ({file}, line {line})"
    return describe_failure(rollout.failure) if rollout.failure else None


def describe_failure(failure: Failure) -> str:
    """Describe a failure, with the last line of the plugin's own code in its traceback."""
    frames = re.findall(r'File "(.+)", line (\d+)', failure.traceback or "")
    foreign = (str(Path(__file__).parents[1]), sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"), "<")
    own = [f" ({file}, line {line})" for file, line in frames if not file.startswith(foreign)]
    return f"the {failure.stage} raised {failure.type}: {failure.message}{own[-1] if own else ''}"


def _find_mistake(case: Case, rollout: Rollout, tools: Collection[str]) -> str | None:
    """Describe a turn that was never played, or a call whose tool's name looks like a typo."""
    if player := next((name for name in rollout.players if name in case.models), None):
        return f"'models' has the player '{player}'. Give the moves of all players in 'turns', in the order of play"
    steps = rollout.steps
    calls = [turn.tool_calls if isinstance(turn, Response) else [] for turn in case.model().turns]
    if any(calls[steps:]) and steps and not calls[steps - 1]:
        return f"turn {steps} is a text and ended the episode, so the tool calls after it were never made"
    for call in itertools.chain.from_iterable(calls):
        if call.name not in tools and (hint := did_you_mean(call.name, tools, closeness=0.85)):
            return f"there is no tool '{call.name}'.{hint}"
    return None


def mismatch(result: CaseResult, selection: Selection) -> str | None:
    """Describe how a result differs from what its case expects, or return None if it does not."""
    case = result.case
    if case.kind == "malformed" and not result.error:
        return f"a malformed case must be refused, and got the reward {result.reward:g}"
    if case.expected_error is not None or case.kind == "malformed":
        if result.error and (case.expected_error or "") in result.error:
            return None
        got = result.error or f"the reward {result.reward:g}"
        return f"expected an error with '{case.expected_error}', got {got}"
    if result.reward is None or result.mistake:
        return result.error or result.mistake
    ends = dict(zip(("zero_reward", "full_reward"), worst_and_best_reward(selection), strict=True))
    got, expected = _shown(result.players or result.reward), case.expected_reward
    if case.kind in ends and ends[case.kind] not in (result.players.values() or [result.reward]):
        return f"a {case.kind} case must get {ends[case.kind]:g}, got {got}"
    if expected is None:
        return None if case.kind else f"no expected_reward. It got {got}; --update-expected records that"
    if isinstance(expected, dict):
        is_met = bool(expected) and expected.keys() == result.players.keys()
        is_met = is_met and all(math.isclose(one, expected[name], abs_tol=1e-9) for name, one in result.players.items())
    else:
        is_met = math.isclose(result.reward, expected, abs_tol=1e-9)
    return None if is_met else f"expected the reward {_shown(expected)}, got {got}"


def _shown(reward: float | Mapping[str, float]) -> str:
    return json.dumps(reward, ensure_ascii=False) if isinstance(reward, Mapping) else f"{reward:g}"


def update_expected(harness: Harness) -> list[str]:
    """Write today's rewards into the cases file, and describe each change."""
    path = cases_file(harness.selection)
    if path is None or path.suffix != ".jsonl":
        raise GymError(
            f"'{harness.selection.name}' has no cases to update. Name a .jsonl file with 'cases:' in gym.yaml."
        )
    rows, changes = [row for _, row in read_placed(path)], []
    for row, result in zip(rows, play_cases(harness), strict=True):
        case, reward = result.case, result.players or result.reward
        if reward is not None and case.expected_error is None and reward != case.expected_reward:
            changes.append(f"{case.name}: {case.expected_reward} -> {reward}")
            row["expected_reward"] = reward
    if changes:
        with replacing(path) as file:
            for row in rows:
                file.write(f"{json.dumps(row, ensure_ascii=False)}\n".encode(errors="backslashreplace"))
    return changes
