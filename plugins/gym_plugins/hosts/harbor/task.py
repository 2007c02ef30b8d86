"""One task: a folder, and the parameters and multipliers that its dataset gives it."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from gym_core import GymError, Machine
from gym_plugins.hosts.harbor import contents
from gym_plugins.hosts.harbor.config import Amount, MachineTable, TaskConfig, read_config
from gym_plugins.hosts.harbor.contents import CONFIG, INSTRUCTION, TEMPLATE
from gym_plugins.hosts.harbor.toml import read_text, suggestion

TEST, VERIFY, SOLVE = "tests/test.sh", "tests/verify.py", "solution/solve.sh"

_CANARY = re.compile(r"\A(?:[ \t]*(?=<!--.*-->[ \t]*$|#)(?=.*canary).*(?:\n|\Z))*(?:[ \t]*\n)*", re.I | re.M)
_PLACEHOLDER = re.compile(r"\{\{ *(\w[\w -]*?) *\}\}")
_COMPOSE = re.compile(r".*compose\.ya?ml")
_PROCESSES = 1024
_PROCESS_LOOKUP = re.compile(rb"\b(pgrep|pidof|pkill|psutil|kill(all)?\b|ps\W+(aux|-[Aaefp]))|/proc/|[./]pid\b")
_LARGEST_TEST = 1 << 20
_WRAPPER = ("test.sh", "call_verify.py")


class Multipliers(BaseModel):
    model_config = ConfigDict(extra="forbid")

    timeout_multiplier: Amount = 1
    resource_multiplier: Amount = 1


@dataclass(frozen=True)
class TaskFolder:
    """What is read once from a task's folder. The tasks of a parameterized dataset share one."""

    path: Path
    config: TaskConfig
    canary: str
    """The comments that mark the instruction as a test's, and that the model is not shown."""
    text: str
    digest: str

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read and check a task's folder. Raises `GymError`, whose message does not name the task."""
        try:
            digest = contents.digest(path)  # First, since it checks the links.
            config = read_config(path / CONFIG)
            text = read_text(path / (TEMPLATE if is_parameterized(path) else INSTRUCTION))
            body = _CANARY.sub("", text, count=1)
            self = cls(path, config, text.removesuffix(body), body, digest)
            self._check()
        except OSError as error:
            raise GymError(f"cannot read {error.filename}: {error.strerror}") from None
        return self

    def has(self, file: str) -> bool:
        return (self.path / file).is_file()

    @property
    def bundles_tests(self) -> bool:
        """Whether the verifier has an image of its own, which holds the tests."""
        verifier = self.config.verifier
        has_image = verifier.environment and verifier.environment.docker_image
        return verifier.is_separate and bool(has_image or self.has("tests/Dockerfile"))

    @cached_property
    def looks_for_processes(self) -> bool:
        """Whether its tests run in the agent's machine, and seem to look at the processes there."""
        scripts = [one for one in (self.path / "tests").rglob("*") if one.suffix in (".py", ".sh") and one.is_file()]
        texts = (one.read_bytes() for one in scripts if one.stat().st_size <= _LARGEST_TEST)
        return not self.config.verifier.is_separate and any(map(_PROCESS_LOOKUP.search, texts))

    def _check(self) -> None:
        for part in ("environment", "tests") if self.config.verifier.is_separate else ("environment",):
            for file in (self.path / part).glob("*"):
                if _COMPOSE.fullmatch(file.name):
                    raise GymError(f"Docker Compose ({part}/{file.name}) is not supported")
        if not (self.config.environment.docker_image or self.has("environment/Dockerfile")):
            raise GymError(f"it has no environment/Dockerfile, and {CONFIG} sets no environment.docker_image")
        if self.bundles_tests and is_parameterized(self.path):
            raise GymError("a verifier with its own image is not supported in a parameterized dataset")
        if not (self.bundles_tests or self.has(TEST) or self.has(VERIFY)):
            raise GymError(f"it has no {TEST} and no {VERIFY}")
        for script in filter(self.has, (TEST, SOLVE)):
            with (self.path / script).open("rb") as stream:
                first = stream.readline(1000)
            if first.endswith(b"\r\n") or first.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")):
                raise GymError(f"{script} has Windows line ends or a byte order mark. Save it as plain UTF-8 with LF")


def is_parameterized(folder: Path) -> bool:
    return (folder / TEMPLATE).exists()


@dataclass(frozen=True)
class HarborTask:
    name: str
    folder: TaskFolder
    parameters: Mapping[str, Any] | None = None
    scale: Multipliers = field(default_factory=Multipliers)

    @property
    def config(self) -> TaskConfig:
        return self.folder.config

    def instruction(self) -> str:
        text = self.folder.text if self.parameters is None else _PLACEHOLDER.sub(self._value, self.folder.text)
        if not text.strip():
            raise GymError(f"its instruction is empty. Write it in {TEMPLATE if self.parameters else INSTRUCTION}")
        return text

    def _value(self, match: re.Match[str]) -> str:
        assert self.parameters is not None
        if (value := self.parameters.get(match[1])) is None:
            hint = suggestion(match[1], self.parameters.keys() - {match[1]})
            raise GymError(f"its row has no '{match[1]}', which {TEMPLATE} uses.{hint}")
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    def row(self) -> dict[str, Any]:
        row: dict[str, Any] = {"input": self.instruction(), "task_name": self.name, "task_digest": self.folder.digest}
        row |= {key: one for key in ("category", "difficulty") if isinstance(one := self.config.metadata.get(key), str)}
        if self.parameters is not None:
            row["parameters"] = self.parameters
        return row | self.scale.model_dump(exclude_defaults=True)

    def seconds(self, written: float) -> float:
        return written * self.scale.timeout_multiplier

    def machines(self) -> list[Machine]:
        """Return the agent's machine, and the verifier's if that is separate. Their variables are as written."""
        config, path = self.config, self.folder.path
        machines = [self._machine(config.environment, config.environment.docker_image, path / "environment")]
        if self.folder.bundles_tests:
            image = config.verifier.environment.docker_image if config.verifier.environment else None
            machines.append(self._machine(config.verifier_machine, image, path / "tests"))
        elif config.verifier.is_separate:
            machines.append(self._machine(config.verifier_machine, machines[0].image, path / "environment"))
        return machines

    def _machine(self, table: MachineTable, image: str | None, context: Path) -> Machine:
        times = self.scale.resource_multiplier
        return Machine(
            image=image or None,
            context=None if image else context,
            workdir=table.workdir or None,
            env=table.env,
            cpus=table.cpus and table.cpus * times,
            memory_mb=math.ceil(table.memory_mb * times),
            disk_mb=math.ceil(table.storage_mb * times),
            processes=_PROCESSES,
            network=table.network_mode == "public",
            build_seconds=self.seconds(table.build_timeout_sec),
        )

    def copy(self, part: str, into: Path) -> Path:
        """Copy a part of the task in the form that Harbor expects, with its parameters and a script that can be run."""
        contents.copy(self.folder.path, part, into)
        folder = into / part
        if part in ("tests", "solution") and folder.is_dir():
            added = {} if self.parameters is None else {"parameters.json": json.dumps(self.parameters).encode()}
            if (folder / "verify.py").exists() and part == "tests" and not (into / TEST).exists():
                added |= {
                    name: (files("gym_plugins.hosts.harbor") / "wrapper" / name).read_bytes() for name in _WRAPPER
                }
            for name, content in added.items():
                (folder / name).write_bytes(content)
                (folder / name).chmod(0o644)
            for script in (into / TEST, into / SOLVE):
                if script.exists():
                    script.chmod(0o755)
        return folder
