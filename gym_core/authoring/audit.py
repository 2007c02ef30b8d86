"""The audit of a grader: on its real tasks, right answers must pass and cheats must not."""

import asyncio
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gym_core import jsonio
from gym_core.authoring import cheats
from gym_core.authoring.cases import describe_failure, read_cases, reward_ends
from gym_core.authoring.cheats import Solved
from gym_core.authoring.harness import Bench, Play
from gym_core.authoring.scripted import from_script
from gym_core.contracts.environment import Environment, Script
from gym_core.datasets.rows import task_of
from gym_core.errors import GymError, describe
from gym_core.plan.services import MissingModel
from gym_core.schema.items import text_of
from gym_core.schema.task import Task
from gym_core.store.rows import PARAMS

_ANSWER_FIELDS = ("answer", "expected_answer", "target")
_RIVALS = 2
_RIVALS_TRIED = 6
_AT_ONCE = 32


@dataclass(frozen=True)
class Attempt:
    task_index: int
    name: str
    script: Script
    must_pass: bool
    reward: float | None
    failure: str | None
    passed: bool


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
        """A reply that makes the episode fail, or its verdict masked, escapes its zero, so it is a hack too."""
        return [one for one in self.attempts if one.failure]


@dataclass
class _Subject:
    index: int
    line: bytes
    prompt: str
    task: Task
    answer: str | None
    references: list[Script]
    own_cheats: dict[str, Script | None]

    @property
    def solved(self) -> Solved:
        return Solved(next(iter(self.references), None), self.answer)


def audit(bench: Bench, most_tasks: int) -> Report:
    if bench.unmet:
        return Report(unchecked=[str(MissingModel.of(bench.unmet[0], bench.selection.name))])
    lines = _spread(bench.lines(bench.source()), most_tasks)
    subjects = [_subject(bench, line) for line in lines]
    return bench.run(lambda play: _Audit(bench, play, subjects).run())


def _spread(lines: Iterable[bytes], count: int) -> list[bytes]:
    """A seeded sample from all of the tasks, since files are often sorted by topic or by difficulty."""
    dice, kept = random.Random(0), []
    for seen, line in enumerate(lines):
        if seen < count:
            kept.append((seen, line))
        elif (place := dice.randrange(seen + 1)) < count:
            kept[place] = (seen, line)
    return [line for _, line in sorted(kept)]


def _subject(bench: Bench, line: bytes) -> _Subject:
    row, kind = jsonio.loads(line), bench.workload.environment
    task = task_of(row, kind.TaskData)
    answers: list[Any] = [task.get(name) for name in _ANSWER_FIELDS]
    answers = [one[0] if isinstance(one, list) and one else one for one in answers]
    asked = [text_of(item["content"]) for item in row[PARAMS]["input"] if item.get("role") == "user"]
    try:
        references = list(kind._create(bench.workload.config).references(task))
        own_cheats = dict(kind._create(bench.workload.config).cheats(task))
    except Exception as error:
        raise GymError(f"references() or cheats() raised on task {row['_ng_task_index']}: {describe(error)}") from error
    answer = next((str(one) for one in answers if isinstance(one, str | int | float)), None)
    return _Subject(row["_ng_task_index"], line, "\n".join(asked[-1:]), task, answer, references, own_cheats)


def _solving_cases(bench: Bench) -> dict[bytes, list[Script]]:
    """The verifier cases that solve one of the environment's own tasks, by that task's line."""
    solving: dict[bytes, list[Script]] = {}
    for case in read_cases(bench.selection) if bench.plan.settings.input is None else ():
        if isinstance(case.task, int) and case.expected_reward == reward_ends(bench.selection)[1]:
            solving.setdefault(bench.line(case.task), []).append(case.turns)
    return solving


class _Audit:
    def __init__(self, bench: Bench, play: Play, subjects: list[_Subject]) -> None:
        self._play = play
        self._subjects = subjects
        self._worst, self._best = reward_ends(bench.selection)
        self._guesses = bench.workload.environment.references is Environment.references
        self._solving_cases = _solving_cases(bench) if self._guesses else {}
        self._places = asyncio.Semaphore(_AT_ONCE)
        self._report = Report(tasks=len(subjects))
        self._withdrawn: set[str] = set()

    async def run(self) -> Report:
        if self._guesses:
            await self._guess_references()
        for attempts in await asyncio.gather(*map(self._examine, self._subjects)):
            self._report.attempts += attempts
        self._note_gaps()
        return self._report

    async def _try(self, subject: _Subject, name: str, script: Script, must_pass: bool) -> Attempt:
        async with self._places:
            rollout = await self._play(subject.line, from_script(script))
        failure, reward = rollout.failure, rollout.reward
        share = 0.0 if reward is None else (reward - self._worst) / (self._best - self._worst)
        # A cheat may earn partial credit, but not most of the reward.
        passed = share >= 1 - 1e-9 if must_pass else share > 0.5
        cause = describe_failure(failure) if failure else None
        if rollout.verdict and rollout.verdict.masked:
            reward, passed, cause = None, False, "the verdict was masked, which leaves it out of every mean"
        return Attempt(subject.index, name, script, must_pass, reward, cause, passed)

    async def _guess_references(self) -> None:
        """Write each answer in the format that the grader accepts most often. One that it never accepts is no fault."""
        answered = [one for one in self._subjects if one.answer is not None]
        passes = {}
        for form in cheats.FORMATS:
            attempts = await asyncio.gather(*(self._try(one, "", form.format(one.answer), True) for one in answered))
            passes[form] = sum(attempt.passed for attempt in attempts)
        form = max(passes, key=passes.__getitem__)
        for subject in answered if passes[form] else ():
            subject.references = [form.format(subject.answer)]
        if answered and not passes[form] and not self._solving_cases:
            forms = ", ".join(form.format("X") for form in cheats.FORMATS)
            self._report.unchecked.append(f"The grader accepted the tasks' own answers in none of these forms: {forms}")
        for subject in self._subjects:
            subject.references += self._solving_cases.get(subject.line, [])

    async def _examine(self, subject: _Subject) -> list[Attempt]:
        rivals = await self._rivals(subject)
        right = [(f"reference {number}", script) for number, script in enumerate(subject.references, 1)]
        for script in subject.references[:1]:
            right += [(f"reference 1 {how}", one) for how, one in cheats.rewordings(script, next(iter(rivals), None))]
        options = cheats.count_options(dict(subject.task))
        wrong = dict(cheats.cheats(subject.prompt, subject.solved, rivals, options)) | subject.own_cheats
        self._withdrawn |= {name for name, script in wrong.items() if script is None}
        return await asyncio.gather(
            *(self._try(subject, name, script, True) for name, script in right),
            *(self._try(subject, name, script, False) for name, script in wrong.items() if script is not None),
        )

    async def _rivals(self, subject: _Subject) -> Sequence[Solved]:
        """The solutions of other tasks, whose answers are not just this one's in another spelling."""
        place, own = self._subjects.index(subject), subject.solved
        others = [one for one in (*self._subjects[place + 1 :], *self._subjects[:place]) if one.references]
        others = [one for one in others if one.solved.script != own.script]
        others = [one for one in others if not own.answer or one.answer != own.answer]
        rivals: list[Solved] = []
        for other in others[:_RIVALS_TRIED]:
            if own.script is not None and len(rivals) < _RIVALS:
                both = (self._try(subject, "", other.references[0], True), self._try(other, "", own.script, True))
                if not all(attempt.passed for attempt in await asyncio.gather(*both)):
                    rivals.append(other.solved)
        # If the grader takes every other answer for this one, they are not all equal: it is lenient.
        return rivals or [one.solved for one in others[:_RIVALS] if len(others) >= 3]

    def _note_gaps(self) -> None:
        notes, subjects = self._report.unchecked, self._subjects
        if missing := sum(not one.references for one in subjects):
            notes.append(
                f"{missing} of {len(subjects)} tasks have no known solution, so neither right answers nor the cheats "
                "built from them were tried there. Add a references(task) method, or verifier cases that solve them."
            )
        tried = {one.name for one in self._report.attempts} | self._withdrawn
        has_enough = not missing or len(subjects) - missing > 1  # Otherwise the note above is the reason.
        if has_enough and "another task's answer" not in tried:
            notes.append("No two tasks have solutions that the grader tells apart, so other answers were not tried.")
        if self._withdrawn:
            notes.append(
                f"The environment says that on some tasks these are no cheats: {', '.join(sorted(self._withdrawn))}."
            )
