"""Finding the recorded question that a prompt was built around."""

from collections import Counter, defaultdict
from collections.abc import Iterable


class Prompts:
    """Each question is filed under its rarest inner word, so a lookup tests only a few of them."""

    def __init__(self, questions: Iterable[str]) -> None:
        self._all = set(questions)
        # A template may glue punctuation to the first and the last word.
        frequency = Counter(word for question in self._all for word in set(question.split()[1:-1]))
        self._by_word: defaultdict[str, list[str]] = defaultdict(list)
        for question in self._all:
            self._by_word[min(question.split()[1:-1], key=frequency.__getitem__, default="")].append(question)

    def find(self, prompt: str) -> str | None:
        """The question that equals the prompt; else the last in it, since worked examples come first."""
        if prompt in self._all:
            return prompt
        candidates = (question for word in {"", *prompt.split()} for question in self._by_word.get(word, ()))
        found = [(end, len(question), question) for question in candidates if (end := _last_end(question, prompt))]
        return max(found)[2] if found else None


def _last_end(question: str, prompt: str) -> int:
    """Where the question last ends in the prompt, or 0. "2+2" is not in "12+25"."""
    start = prompt.rfind(question) if question else -1
    while start >= 0:
        end = start + len(question)
        glued_before = question[0].isalnum() and prompt[start - 1 : start].isalnum()
        if not (glued_before or (question[-1].isalnum() and prompt[end : end + 1].isalnum())):
            return end
        start = prompt.rfind(question, 0, end - 1)
    return 0
