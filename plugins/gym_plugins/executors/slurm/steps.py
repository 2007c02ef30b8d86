"""A step of a job: some lines of bash, on one node."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gym_plugins.executors.slurm import shell

LOOPBACK = "127.0.0.1"

Words = Sequence[str]


@dataclass(frozen=True)
class Code:
    """Our own bash, with a `{}` for each command or word in `parts`. The script quotes those."""

    text: str
    parts: Sequence[Words] = ()


@dataclass(frozen=True)
class Probe:
    port: int
    path: str
    """If empty, it is enough that the port is open."""
    seconds: int


@dataclass(kw_only=True)
class Step:
    name: str
    node: int
    """The node's index in the allocation."""
    lines: list[Code]
    container: str | None = None
    mounts: Sequence[str] = ()
    env: dict[str, str] = field(default_factory=dict)
    """The step's variables, as a submit file writes them."""
    port: int | None = None
    """The port on which the step will listen."""
    probe: Probe | None = None
    needs_key: bool = False
    """If true, the service's port must refuse a request that has no key."""

    @property
    def label(self) -> str:
        """The step's name for Slurm and for its log. A service has a step on each of its nodes."""
        return f"{self.name}-node{self.node}" if self.node else self.name


def run(*words: str) -> Code:
    return Code("{}", [words])


def address_of(node: int) -> str:
    return shell.variable(f"GYM_ADDRESS_{node}")


def without(words: Words, *flags: str) -> list[str]:
    """Return the words without these flags and their values."""
    return [
        word
        for before, word in zip(["", *words], words, strict=False)
        if word.partition("=")[0] not in flags and (before not in flags or word.startswith("-"))
    ]
