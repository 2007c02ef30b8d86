"""The `FrameworkWorker` that runs IFBench's checkers, on their own Python."""

import contextlib
import importlib
import random
import re
import signal
import sys
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

Instructions = list[tuple[str, dict[str, Any]]]

_ORDINARY_REPLY = "Look at the river. It runs past the old mill, and 2 boats lie there!\n\nDo you see them? I do."
_BY_LAST_MARK = ("ratio:sentence_type", "ratio:sentence_balance")
"""These count sentences by their last character, and so would miss each one that ends in a quotation."""
_MARK_IN_QUOTES = re.compile(r'([.!?])(["”])(?!\S)')


class _OutOfTime(BaseException):
    """A checker has used up its time. A checker's own `except Exception` does not catch this."""


def _raise_out_of_time(*_: object) -> NoReturn:
    raise _OutOfTime


class Worker:
    def __init__(self, nltk_data: str, timeout: float) -> None:
        self._timeout = timeout
        signal.signal(signal.SIGPROF, _raise_out_of_time)
        try:
            nltk: Any = importlib.import_module("nltk")
            nltk.download = lambda *_, **__: False  # The package would download the newest data when it is imported.
            nltk.data.path[:] = [nltk_data]
            self._classes = importlib.import_module("ifbench.instructions_registry").INSTRUCTION_DICT
            importlib.import_module("langdetect").DetectorFactory.seed = 0
        except ImportError as error:
            sys.exit(f"{sys.executable} cannot import IFBench's checkers: {error}. Leave out the option python.")
        uses: dict[str, Callable[[], Any]] = {
            "punkt_tab": lambda: nltk.sent_tokenize(_ORDINARY_REPLY),
            "averaged_perceptron_tagger_eng": lambda: nltk.pos_tag(["Look"]),
            "stopwords": lambda: nltk.corpus.stopwords.words("english"),
        }
        for name, use in uses.items():
            try:
                use()
            except (LookupError, OSError, ValueError):
                sys.exit(
                    f"{nltk_data} lacks NLTK's {name}. Get it with: python -m nltk.downloader -d {nltk_data} {name}"
                )

    def problem_of(self, instructions: Instructions) -> str | None:
        """Return why a row's instructions cannot be checked, or None if each gives a verdict on an ordinary reply."""
        for name, arguments in instructions:
            if name not in self._classes:
                return f"IFBench has no instruction {name!r}"
            state = random.getstate()
            try:
                self._checker(name, arguments).check_following(_ORDINARY_REPLY)
            except Exception as error:
                return f"the checker of {name} raises {type(error).__name__} with these 'kwargs': {error}"
            if random.getstate() != state:
                return f"'kwargs' lacks a valid argument of {name}, which its checker would draw at random"
        return None

    def check(self, instructions: Instructions, reply: str) -> list[dict[str, Any]]:
        """Return each instruction's `strict` and `loose` verdict, and the `error` that the reply caused, if any."""
        results = []
        for name, arguments in instructions:
            checker = self._checker(name, arguments)
            result: dict[str, Any] = {"strict": False, "loose": False, "error": None}
            text = _MARK_IN_QUOTES.sub(r"\2\1", reply) if name in _BY_LAST_MARK else reply
            try:
                with self._limited():
                    for reading in _readings(text):
                        is_followed, error = self._follows(checker, reading)
                        result["error"] = result["error"] or (error and f"{name}: {error}")
                        if is_followed:
                            result |= {"strict": reading == text, "loose": True}
                            break
            except _OutOfTime:
                result["error"] = f"{name}: no verdict in {self._timeout:g} s"
            results.append(result)
        return results

    def _checker(self, name: str, arguments: dict[str, Any]) -> Any:
        checker = self._classes[name](name)
        checker.build_description(**arguments)
        return checker

    def _follows(self, checker: Any, reading: str) -> tuple[bool, str | None]:
        """Return a checker's verdict, or False and its error if this text is the cause. Any other error is raised."""
        try:
            return bool(checker.check_following(reading)), None
        except Exception as error:
            # NLTK reports missing data as a bare LookupError.
            if type(error) is LookupError or isinstance(error, OSError | ImportError | MemoryError):
                raise
            checker.check_following(_ORDINARY_REPLY)
            return False, f"{type(error).__name__}: {error}"[:200]

    @contextlib.contextmanager
    def _limited(self) -> Iterator[None]:
        signal.setitimer(signal.ITIMER_PROF, self._timeout)
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)


def _readings(reply: str) -> list[str]:
    """Return the reply, and for the loose verdict its forms without asterisks and without its first or last line."""
    lines = reply.split("\n")
    texts = [reply, *("\n".join(part).strip() for part in (lines[1:], lines[:-1], lines[1:-1]))]
    return [one for one in dict.fromkeys([*texts, *(text.replace("*", "") for text in texts)]) if one.strip()]
