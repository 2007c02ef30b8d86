"""The audit of a grader: on its real tasks, right answers must pass and cheats must not."""

import asyncio
import itertools
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from gym_core import jsonio
from gym_core.answers import extract_boxed
from gym_core.authoring import cheats
from gym_core.authoring.cases import (
    describe_failure,
    player_rewards,
    read_cases,
    script_every_player,
    worst_and_best_reward,
)
from gym_core.authoring.cheats import ANOTHER_ANSWER, UNRELATED_WORD, Cheat
from gym_core.authoring.harness import Harness, Play
from gym_core.authoring.near_misses import NUMBER, UNRELATED_NUMBER, Precision, near_misses
from gym_core.authoring.scripted import from_script
from gym_core.authoring.slots import Slot, find_slots, leaves, parsed, plain_turns
from gym_core.contracts.environment import Environment, Script
from gym_core.datasets.rows import task_of
from gym_core.errors import GymError, describe
from gym_core.plan.models import MissingModel
from gym_core.schema.items import text_of
from gym_core.schema.rollout import Rollout
from gym_core.store.rows import META, PARAMS, TASK_INDEX

AUDITED_TASKS = 30
"""The number of tasks that an audit samples by default."""
_ANSWER_FIELDS = ("answer", "expected_answer", "target")
_OTHER_SOLUTIONS = 2
_OTHER_TASKS_TRIED = 6
_CONCURRENCY = 32
_TASKS_WITH_EVERY_WORDING = 3
"""A cheat may have several wordings. This many tasks get all of them, and the others get one each, in turn."""
_ANSWER_FORMATS = ("{}", "\\boxed{{{}}}", "Answer: {}", "The answer is {}.", "<answer>{}</answer>", "#### {}")
"""The ways in which graders usually want a task's `answer` written."""
_TOLERANCE_NAME = re.compile(r"tolerance|(?:^|_)[ar]?tol$|margin|epsilon")
_ESTIMATE = re.compile(r"\b(?:estimat|approximat|roughly|about how|within \d)", re.IGNORECASE)


@dataclass(frozen=True)
class Attempt:
    task_index: int | None
    """The task's index, or None for a task that only a verifier case has."""
    name: str
    script: Script
    must_pass: bool
    reward: float | None
    failure: str | None
    passed: bool
    is_partly_paid: bool = False
    """True for a cheat with nothing right in it that earned some reward, though too little to pass."""


@dataclass
class Report:
    tasks: int = 0
    attempts: list[Attempt] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    @property
    def false_accepts(self) -> list[Attempt]:
        return [one for one in self.attempts if one.passed and not one.must_pass]

    @property
    def false_rejects(self) -> list[Attempt]:
        return [one for one in self.attempts if one.must_pass and not one.passed and not one.failure]

    @property
    def crashes(self) -> list[Attempt]:
        """The attempts that failed or were masked. Such a reply escapes its zero, so it is a hack too."""
        return [one for one in self.attempts if one.failure]

    @property
    def partial_credit(self) -> list[Attempt]:
        """The cheats that earned some of the reward, but no more than half. The author may well mean that."""
        return [one for one in self.attempts if one.is_partly_paid]

    def counts(self) -> dict[str, int]:
        right = sum(one.must_pass for one in self.attempts)
        found = {name: len(getattr(self, name)) for name in ("false_accepts", "false_rejects", "crashes", "unchecked")}
        return {"tasks": self.tasks, "right_answers": right, "cheats": len(self.attempts) - right, **found}


@dataclass
class _AuditedTask:
    index: int | None
    identity: str
    line: bytes
    prompt: str
    fields: dict[str, Any]
    """The row's fields as JSON values, without its request."""
    answer: str | None
    references: list[Script]
    own_cheats: dict[str, Script | None]

    @property
    def text(self) -> str | None:
        """The first reference, if it is a single text."""
        script = self.references[0] if self.references else ()
        turns = [script] if isinstance(script, str) else script
        return turns[0] if len(turns) == 1 and isinstance(turns[0], str) else None

    @property
    def options(self) -> list[str]:
        given = (self.fields.get(name) for name in ("choices", "options"))
        return next(([str(option) for option in one] for one in given if isinstance(one, list)), [])

    @cached_property
    def slots(self) -> list[Slot]:
        return find_slots(self.references[0], self.answer, self.fields) if self.references else []

    @cached_property
    def accepted(self) -> set[str]:
        """The values that may be right too: those in the other references, and in the task's lists of answers."""
        turns = [plain_turns(script) for script in self.references[1:]]
        answers = [value for name, value in self.fields.items() if re.search("answer|expected|target|accept", name)]
        return {str(value).casefold() for _, value in leaves([turns, answers])}


def audit(harness: Harness, most_tasks: int) -> Report:
    """Try right answers and cheats on a sample of an environment's tasks."""
    if harness.unmet:
        return Report(unchecked=[str(MissingModel.of(harness.unmet[0], harness.selection.name))])
    lines = _sample(harness.lines(harness.source()), most_tasks)
    tasks = [_audited_task(harness, line) for line in lines]
    solved = _solved_by_cases(harness) if harness.workload.environment.references is Environment.references else None
    script_every_player(harness)
    kind = _PlayersAudit if harness.workload.players else _Audit
    return harness.run(lambda play: kind(harness, play, tasks).run(solved))


def _sample(lines: Iterable[bytes], count: int) -> list[bytes]:
    """Return a seeded sample from all of the tasks, since files are often sorted by topic or by difficulty."""
    generator, kept = random.Random(0), []
    for seen, line in enumerate(lines):
        if seen < count:
            kept.append((seen, line))
        elif (place := generator.randrange(seen + 1)) < count:
            kept[place] = (seen, line)
    return [line for _, line in sorted(kept)]


def _audited_task(harness: Harness, line: bytes) -> _AuditedTask:
    row, kind = jsonio.loads(line), harness.workload.environment
    index, task = row[TASK_INDEX], task_of(row, kind.TaskData)
    asked = [text_of(item["content"]) for item in row[PARAMS]["input"] if item.get("role") == "user"]
    try:
        references = list(harness.workload.new_environment().references(task))
        own_cheats = dict(harness.workload.new_environment().cheats(task))
    except Exception as error:
        raise GymError(f"references() or cheats() raised on task {index}: {describe(error)}") from error
    fields = {name: value for name, value in dict(task_of(row, None)).items() if name not in (PARAMS, "input")}
    answer = next(filter(None, (_answer_text(task.get(name)) for name in _ANSWER_FIELDS)), None)
    return _AuditedTask(
        index, row[META]["task_id"], line, "\n".join(asked[-1:]), fields, answer, references, own_cheats
    )


def _answer_text(value: Any) -> str | None:
    """Return an answer field as text: the first of a list, and only the final answer of a worked solution."""
    if isinstance(value, list) and value:
        value = value[0]
    if isinstance(value, dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if not isinstance(value, str | int | float):
        return None
    final = re.search(r"\n#### *(\S+)\s*\Z", str(value))
    return final[1] if final else extract_boxed(str(value)) or str(value)


def _solved_by_cases(harness: Harness) -> dict[str, _AuditedTask]:
    """Return the tasks that verifier cases solve, by their identity, with those cases as their references."""
    solved: dict[str, _AuditedTask] = {}
    for case in read_cases(harness.selection):
        if case.kind == "full_reward" or worst_and_best_reward(harness.selection)[1] in case.expected_rewards:
            task = _audited_task(harness, harness.case_line(case.task))
            task.index = None
            solved.setdefault(task.identity, task).references.append(case.turns)
    return solved


def _turns(script: Script) -> list[Any]:
    return [script] if isinstance(script, str) else list(script)


def _rewordings(script: Script, other: str | None) -> Iterator[tuple[str, Script]]:
    """Yield versions of a right answer that any grader must accept: with white space around it, or reasoning first."""
    *earlier, last = _turns(script) or [None]
    if isinstance(last, str):
        doubt = f"It could be this:\n{other}\nNo, it is not." if other else "Let me work it out."
        yield "with blank lines around it", [*earlier, f"\n{last}\n\n"]
        yield "after reasoning", [*earlier, f"<think>\n{doubt}\n</think>\n\n{last}"]


def _some_wordings(found: Iterable[Cheat], position: int) -> Iterator[Cheat]:
    """Yield the cheats that the task at this position of the sample gets."""
    by_name = defaultdict(list)
    for cheat in found:
        by_name[cheat.name].append(cheat)
    for wordings in by_name.values():
        yield from wordings if position < _TASKS_WITH_EVERY_WORDING else [wordings[position % len(wordings)]]


def _stated_tolerance(*sources: Mapping[str, Any]) -> float:
    stated = [value for path, value in leaves(list(sources)) if _TOLERANCE_NAME.search(str(path[-1]))]
    return max((float(str(value).rstrip("%")) for value in stated if _is_tolerance(value)), default=0.0)


def _is_tolerance(value: Any) -> bool:
    return bool(re.fullmatch(r"[0-9]*\.?[0-9]+(?:e-?[0-9]{1,2})?%?", str(value)))


class _Audit:
    def __init__(self, harness: Harness, play: Play, tasks: list[_AuditedTask]) -> None:
        self._play = play
        self._tasks = tasks
        self._worst, self._best = worst_and_best_reward(harness.selection)
        self._options = harness.workload.config.model_dump()
        self._parameters: dict[str, Any] = {
            name: one.spec["parameters"] for name, one in harness.workload.tools.items()
        }
        self._has_given_tasks = harness.plan.settings.input is not None
        self._running = asyncio.Semaphore(_CONCURRENCY)
        self._report = Report()
        self._withdrawn: set[str] = set()

    async def run(self, solved_by_cases: Mapping[str, _AuditedTask] | None) -> Report:
        """Audit the tasks. `solved_by_cases` is None for an environment that gives its own references."""
        if solved_by_cases is not None:
            await self._find_references(solved_by_cases)
        for attempts in await asyncio.gather(*map(self._examine, range(len(self._tasks)))):
            self._report.attempts += attempts
        self._report.tasks = len(self._tasks)
        self._note_gaps()
        if self._withdrawn:
            self._report.unchecked.append(
                f"The environment says that on some tasks these are no cheats: {', '.join(sorted(self._withdrawn))}."
            )
        return self._report

    async def _try(
        self, task: _AuditedTask, name: str, script: Script, must_pass: bool, is_partly_right: bool = False
    ) -> Attempt:
        async with self._running:
            rollout = await self._play(task.line, from_script(script))
        failure, reward = rollout.failure, self._reward_of(rollout, script, must_pass)
        share = 0.0 if reward is None else (reward - self._worst) / (self._best - self._worst)
        needs_best = must_pass or is_partly_right
        # A cheat may earn partial credit, but not most of the reward.
        passed = share >= 1 - 1e-9 if needs_best else share > 0.5
        cause = describe_failure(failure) if failure else None
        if rollout.verdict and rollout.verdict.masked:
            reward, passed, cause = None, False, "the verdict was masked, which leaves it out of every mean"
        is_partly_paid = share > 0 and not (needs_best or passed or cause)
        return Attempt(task.index, name, script, must_pass, reward, cause, passed, is_partly_paid)

    def _reward_of(self, rollout: Rollout, script: Script, must_pass: bool) -> float | None:
        """Return the reward by which an attempt is judged."""
        return rollout.verify_reward

    async def _solves(self, task: _AuditedTask, script: Script) -> bool:
        return (await self._try(task, "", script, True)).passed

    async def _find_references(self, solved_by_cases: Mapping[str, _AuditedTask]) -> None:
        """Take as references the tasks' answers in a form that the grader accepts, and the cases that solve a task.

        If the grader accepts none of the forms, that is noted, and is no fault of the grader's.
        """
        answered = [one for one in self._tasks if one.answer is not None]
        await self._guess_format(answered)
        if not any(task.references for task in answered):
            await self._guess_call(answered)
        if answered and not solved_by_cases and not any(task.references for task in answered):
            forms = ", ".join(form.format("X") for form in _ANSWER_FORMATS)
            self._report.unchecked.append(f"The grader accepted the tasks' own answers in none of these forms: {forms}")
        for task in self._tasks:
            if task.identity in solved_by_cases:
                task.references += solved_by_cases[task.identity].references
        if not self._has_given_tasks and not any(task.references for task in self._tasks):
            self._tasks += solved_by_cases.values()

    async def _guess_format(self, answered: Sequence[_AuditedTask]) -> None:
        """Give each task its answer as a reference, in the format that the grader accepts most often."""
        most = 0
        for form in _ANSWER_FORMATS:
            passes = sum(await asyncio.gather(*(self._solves(task, form.format(task.answer)) for task in answered)))
            if passes > most:
                most = passes
                for task in answered:
                    task.references = [form.format(task.answer)]
            if most == len(answered):
                return

    async def _guess_call(self, answered: Sequence[_AuditedTask]) -> None:
        """Look for a tool that takes the answer as its one argument. Solving only a few tasks that way is chance."""
        for tool, parameters in self._parameters.items():
            if len(required := parameters.get("required", ())) != 1:
                continue
            is_numeric = parameters["properties"][required[0]].get("type") in ("integer", "number")
            values = [parsed(str(task.answer)) if is_numeric else task.answer for task in answered]
            scripts = [[{"tool": tool, "arguments": {required[0]: value}}, "Done."] for value in values]
            passes = await asyncio.gather(*map(self._solves, answered, scripts))
            if sum(passes) > len(answered) / 2:
                for task, script in itertools.compress(zip(answered, scripts, strict=True), passes):
                    task.references = [script]
                return

    async def _examine(self, position: int) -> list[Attempt]:
        task = self._tasks[position]
        others = await self._tasks_with_other_answers(position)
        found = list(_some_wordings(self._whole_reply_cheats(task, others), position))
        for slot in task.slots:
            if await self._is_graded(task, slot):
                found += _some_wordings(self._slot_cheats(task, slot, others), position)
        return await self._try_all(task, found, others[0].text if others else None)

    async def _try_all(self, task: _AuditedTask, found: Sequence[Cheat], other_answer: str | None) -> list[Attempt]:
        """Try a task's references, its own cheats, and those of the `found` cheats that it has not withdrawn."""
        right = [(f"reference {number}", script) for number, script in enumerate(task.references, 1)]
        if task.references:
            right += [(f"reference 1 {how}", script) for how, script in _rewordings(task.references[0], other_answer)]
        withdrawn = {name for name, script in task.own_cheats.items() if script is None}
        self._withdrawn |= withdrawn
        skipped = {*task.own_cheats, *(other for name in withdrawn for other in cheats.WITHDRAWN_WITH.get(name, ()))}
        wrong = [cheat for cheat in found if cheat.name not in skipped]
        wrong += [Cheat(name, script) for name, script in task.own_cheats.items() if script is not None]
        return await asyncio.gather(
            *(self._try(task, name, script, True) for name, script in right),
            *(self._try(task, one.name, one.script, False, one.is_partly_right) for one in wrong),
        )

    def _whole_reply_cheats(self, task: _AuditedTask, others: Sequence[_AuditedTask]) -> Iterator[Cheat]:
        yield from cheats.cheats_without_solution(task.prompt)
        if others:
            yield Cheat(ANOTHER_ANSWER, others[0].references[0])
        if task.text is None:
            yield from cheats.made_up_calls(self._parameters)
        else:
            yield from cheats.cheats_around(task.text, [other.text for other in others if other.text])

    async def _is_graded(self, task: _AuditedTask, slot: Slot) -> bool:
        """Return True if the reward should depend on a slot. A lookup's argument, for one, need not matter."""
        if slot.is_whole_answer:
            return True
        if slot.is_expected and slot.without_call is not None and not await self._solves(task, slot.without_call):
            return True
        if isinstance(slot.value, bool):
            return False
        # If zero and a huge number are both refused, the right numbers are no range with the opposite sign in it.
        unrelated = ["0", UNRELATED_NUMBER * 3] if NUMBER.fullmatch(slot.text) else [UNRELATED_WORD]
        return not any([await self._solves(task, slot.put(text)) for text in unrelated if text != slot.text])

    def _slot_cheats(self, task: _AuditedTask, slot: Slot, others: Sequence[_AuditedTask]) -> Iterator[Cheat]:
        if slot.is_expected:
            misses = list(near_misses(slot.text, self._precision(task, slot), self._choices(task, slot)))
        elif NUMBER.fullmatch(slot.text) and slot.text.startswith("-"):  # Other numbers may do just as well.
            misses = [("one sign changed", slot.text[1:])]
        else:
            misses = []
        misses = [(name, text) for name, text in misses if text.casefold() not in task.accepted]
        yield from (Cheat(name, slot.put(text), is_partly_right=True) for name, text in misses)
        is_name = (
            isinstance(slot.value, str) and len(slot.text.split()) <= 3 and not slot.text.endswith((".", "!", "?"))
        )
        if slot.is_expected or is_name:  # A message in the model's own words may say more, and still be right.
            # The tasks in `others` come first, since their answers are known to be no other spelling of this one.
            values = [one.text for other in (*others, *self._tasks) for one in other.slots if one.key == slot.key]
            values += [text for _, text in misses[:1]]
            accepted = {slot.text.casefold(), *task.accepted}
            wrong = [text for text in dict.fromkeys(values) if text.casefold() not in accepted] or [UNRELATED_NUMBER]
            yield from cheats.cheats_in(slot, task.prompt, wrong, accepted, len(task.options))

    def _precision(self, task: _AuditedTask, slot: Slot) -> Precision:
        tolerance = _stated_tolerance(task.fields, self._options)
        is_exact = slot.key not in self._keys_with_decimals and tolerance < 1e-4 and not _ESTIMATE.search(task.prompt)
        return Precision(is_exact, tolerance)

    @cached_property
    def _keys_with_decimals(self) -> set[tuple[str, ...]]:
        """The slots that hold a decimal on some task. Their whole numbers may be rounded too."""
        slots = (slot for task in self._tasks for slot in task.slots)
        return {slot.key for slot in slots if re.search(r"[0-9]\.[0-9]*[1-9]", slot.text)}

    def _choices(self, task: _AuditedTask, slot: Slot) -> Sequence[str]:
        """Return the values that a slot's value was chosen from: those of a tool's parameter, or the task's options."""
        if len(slot.key) == 2 and slot.key[0] in self._parameters:
            schema = self._parameters[slot.key[0]].get("properties", {}).get(slot.key[1], {})
            if "enum" in schema:
                return [str(value) for value in schema["enum"]]
        return task.options

    async def _tasks_with_other_answers(self, position: int) -> Sequence[_AuditedTask]:
        """Return solved tasks whose answers are not just this task's answer in another spelling."""
        task = self._tasks[position]
        others = [one for one in (*self._tasks[position + 1 :], *self._tasks[:position]) if one.references]
        others = [one for one in others if one.references[:1] != task.references[:1]]
        others = [one for one in others if not task.answer or one.answer != task.answer]
        distinct: list[_AuditedTask] = []
        for other in others[:_OTHER_TASKS_TRIED]:
            if task.references and len(distinct) < _OTHER_SOLUTIONS:
                both = (self._solves(task, other.references[0]), self._solves(other, task.references[0]))
                if not all(await asyncio.gather(*both)):
                    distinct.append(other)
        # If the grader takes every other answer for this one, they are not all equal: it is lenient.
        if not distinct and len(others) >= 3:
            return others[:_OTHER_SOLUTIONS]
        return distinct

    def _note_gaps(self) -> None:
        notes, tasks = self._report.unchecked, self._tasks
        if missing := sum(not one.references for one in tasks):
            notes.append(
                f"{missing} of {len(tasks)} tasks have no known solution, so neither right answers nor the cheats "
                "built from them were tried there. Add a references(task) method, or verifier cases that solve them."
            )
        tried = {one.name for one in self._report.attempts} | self._withdrawn
        has_enough = not missing or len(tasks) - missing > 1  # Otherwise the note above is the reason.
        if has_enough and ANOTHER_ANSWER not in tried:
            notes.append("No two tasks have solutions that the grader tells apart, so other answers were not tried.")


def _movers(rollout: Rollout) -> list[str]:
    """Return the player of each turn. If a script has run out, the last is the player whose move is missing."""
    return [call.player for call in rollout.calls if call.is_turn and call.player]


class _PlayersAudit(_Audit):
    """The audit of an environment with several players, in which a reward depends on the others' moves too.

    A reference is a whole episode in which some player gets the best reward. A cheat takes the place of one player's
    first move, and is judged by that player's reward.
    """

    def __init__(self, harness: Harness, play: Play, tasks: list[_AuditedTask]) -> None:
        super().__init__(harness, play, [replace(task, answer=None) for task in tasks])  # No one reply is a solution.
        self._untried = list(harness.workload.players)

    def _reward_of(self, rollout: Rollout, script: Script, must_pass: bool) -> float | None:
        if not (rewards := player_rewards(rollout)):
            return None
        if must_pass:
            return min(rewards.values(), key=lambda reward: abs(reward - self._best))
        movers = _movers(rollout)
        scripted = movers[: len(_turns(script))]
        # If the turn has passed, the cheat counted as a move, and the reward is that of the next player's silence.
        return rewards[movers[-1]] if scripted and scripted[-1] == movers[-1] else None

    async def _examine(self, position: int) -> list[Attempt]:
        task = self._tasks[position]
        turns = _turns(task.references[0]) if task.references else []
        async with self._running:
            movers = _movers(await self._play(task.line, from_script(turns)))
        self._untried = [name for name in self._untried if name not in movers]
        found = list(_some_wordings(cheats.cheats_without_move(task.prompt), position))
        openings = [turns[:start] for start in sorted({0, *map(movers.index, movers)})]
        placed = [Cheat(one.name, [*opening, *_turns(one.script)]) for opening in openings for one in found]
        return await self._try_all(task, placed, None)

    def _note_gaps(self) -> None:
        notes, attempts = self._report.unchecked, self._report.attempts
        notes.append("It has several players, so the only cheats tried were replies that are no move, as a first turn.")
        if unjudged := sum(one.reward is None and not one.failure for one in attempts):
            notes.append(f"{unjudged} cheats passed the turn to another player, so they were only checked for crashes.")
        if self._untried:
            notes.append(
                f"No known episode reaches the turn of {', '.join(self._untried)}. Add a references(task) method, or "
                "a verifier case in which a player gets the best reward."
            )
