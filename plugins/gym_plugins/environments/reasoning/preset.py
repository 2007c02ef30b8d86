"""NeMo Gym's `reasoning_gym`."""

import re
from collections.abc import Iterator

from gym_core import Environment, Metrics, Response, Task, Verdict, WorkerKilled, run_killable
from gym_plugins.environments.reasoning.entries import Row, entry_of, generator_of, solution_of

_SECONDS = 10


class LibraryScore(Environment):
    """The reward is the library's own score, partial credit included."""

    TaskData = Row
    metrics = Metrics(scores={})

    async def verify(self, task: Task, response: Response) -> Verdict:
        answer, entry = find_answer(response.text), entry_of(task)
        try:
            score = await run_killable(
                "gym_plugins.environments.reasoning.library:score", answer, entry, {}, timeout=_SECONDS
            )
        except WorkerKilled:
            score = 0.0
        details = {"task_name": generator_of(entry), "score": score, "extracted_answer": answer[:1000] or None}
        return Verdict(score, details=details)

    def references(self, task: Task) -> Iterator[str]:
        if solution := solution_of(entry_of(task)):
            yield f"<answer>{solution}</answer>"


def find_answer(text: str) -> str:
    r"""Return the content of the last `<answer>` tags, or else of the first `\boxed{` up to its first `}`.

    If the text has neither, return all of it.
    """
    for closed in reversed(text.split("</answer>")[:-1]):
        _, opening, answer = closed.partition("<answer>")
        if opening:
            return answer.strip()
    # Cutting the text at its last brace keeps each failed match from scanning to the end.
    box = re.search(r"\\boxed\{([^}]+)\}", text[: text.rfind("}") + 1])
    return (box[1] if box else text).strip()
