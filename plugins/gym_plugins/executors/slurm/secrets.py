"""Secrets travel in the job's environment. Its files have only the names of the variables."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from gym_core import Configuration, GymError
from gym_plugins.executors.slurm import shell

MASK = "****"

SHORTEST_KEY = 6  # Anything shorter is a placeholder, such as EMPTY.
_REFERENCE = re.compile(r"(Bearer )?\$\{[\w.:,]+\}|(host|runtime):\w+")
_NAMED_VALUE = re.compile(r"""(?:--([\w-]+)[= ]+|(\w+)=)(?:'([^']+)'|"([^"$]+)"|([^\s'"$;-][^\s'";]*))""")
_SHELL_TEXT = ("extra_args", "pre_command", "command")


class Secrets:
    """The secrets of one job, and the variables that stand for them in its scripts."""

    def __init__(self) -> None:
        self.sources: dict[str, str] = {}
        """For each variable of the job, the variable of the submitting shell that gives it."""
        self._variables: dict[str, str] = {}
        """For each secret, the variable of the job."""

    def learn(self, tree: Mapping[str, Any]) -> None:
        """Find the secrets in a submit file or in settings."""
        named = list(_named(tree, ""))
        found = Configuration({"tree": tree, "named": [{name: text} for name, text in named]}).secrets()
        for secret in sorted(found - self._variables.keys()):
            where = next((name for name, text in named if secret in text), None)
            if where is not None and len(secret) >= SHORTEST_KEY and not _REFERENCE.fullmatch(secret):
                name = f"GYM_SECRET_{shell.as_variable_name(where)}"
                if name in self.sources:
                    name += f"_{len(self.sources)}"
                holders = (one for one, value in sorted(os.environ.items()) if value == secret)
                self._variables[secret], self.sources[name] = name, next(holders, name)

    def word_for(self, text: str) -> str:
        """Return the word for a value under `env`: `lit:TEXT`, `host:NAME` or `runtime:NAME`."""
        kind, _, rest = text.partition(":")
        if kind == "host":
            self.sources[f"GYM_HOST_{rest}"] = rest
            return shell.variable(f"GYM_HOST_{rest}")
        return rest if kind == "lit" else shell.variable(rest)

    def hide(self, word: str) -> str:
        """Return the word with a variable in place of each secret."""
        if not self._variables:
            return word
        secret = re.compile("|".join(map(re.escape, sorted(self._variables, key=len, reverse=True))))
        return "".join(
            shell.variable(piece) if at % 2 else secret.sub(lambda one: shell.variable(self._variables[one[0]]), piece)
            for at, piece in enumerate(shell.pieces(word))
        )

    def masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.masked(child) for key, child in value.items()}
        if isinstance(value, list):
            return [self.masked(child) for child in value]
        texts = shell.pieces(self.hide(str(value)))[::2]
        return MASK.join(texts) if len(texts) > 1 else value

    def values(self) -> dict[str, str]:
        return values_from(self.sources, {name: secret for secret, name in self._variables.items()})


def values_from(sources: Mapping[str, str], known: Mapping[str, str]) -> dict[str, str]:
    if unset := [source for name, source in sources.items() if name not in known and source not in os.environ]:
        raise GymError(f"The job needs {', '.join(unset)} from this shell, since no file keeps a secret. Export each.")
    return {name: known[name] if name in known else os.environ[source] for name, source in sources.items()}


def _named(value: Any, name: str) -> Iterator[tuple[str, str]]:
    """Yield each text with the name that it stands under: a key, or a flag or a variable in shell code."""
    if isinstance(value, Mapping):
        for key, child in value.items():
            yield from _named(
                child.removeprefix("lit:") if name == "env" and isinstance(child, str) else child, str(key)
            )
    elif isinstance(value, list):
        for child in value:
            yield from _named(child, name)
    elif isinstance(value, str | int):
        if name in _SHELL_TEXT:
            for flag, assigned, *texts in _NAMED_VALUE.findall(str(value)):
                yield flag or assigned, "".join(texts)
        yield name, str(value)
