"""The agent: its options, and an episode as runs of its program."""

import asyncio
import dataclasses
import logging
import os
import shlex
import shutil
from collections.abc import Collection
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, DirectoryPath, Field, field_validator, model_validator

from gym_command_agent.launch import launch
from gym_command_agent.wording import as_text
from gym_core import Agent, Machine, Model, Request, Response, Session, operational, serve_episode, waiting

log = logging.getLogger(__name__)


class ProgramFailed(Exception):
    """The program has crashed, hung or done nothing. The message ends with what it printed last."""


class Command(Agent):
    class Config(BaseModel):
        model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

        command: list[str] = Field(min_length=1, description="The program and its arguments. No shell reads them.")
        folder: DirectoryPath | None = Field(None, description="It starts in a copy of this. Default: an empty folder.")
        variables: list[str] = Field([], description="The names of your environment variables that it gets.")
        sandbox: Machine | None = Field(
            None, description="`true` runs it in the sandbox. So does a mapping such as {image: ..., memory_mb: ...}."
        )
        timeout_seconds: float = operational(
            600, gt=0, allow_inf_nan=False, description="Its own time in an episode, without the model and the tools."
        )
        max_running: int = operational(16, ge=1, description="Programs that run at once.")

        @field_validator("command", mode="before")
        @classmethod
        def _split(cls, command: Any) -> Any:
            return shlex.split(command) if isinstance(command, str) else command

        @field_validator("folder")
        @classmethod
        def _check_apart(cls, folder: Path | None) -> Path | None:
            if folder and Path.cwd().is_relative_to(folder.resolve()):
                raise ValueError("holds the run's own files, and so the answers; give the program a folder of its own")
            return folder

        @field_validator("sandbox", mode="before")
        @classmethod
        def _from_switch(cls, sandbox: Any) -> Any:
            return ({} if sandbox else None) if isinstance(sandbox, bool) else sandbox

        @field_validator("variables")
        @classmethod
        def _check_set(cls, names: list[str]) -> list[str]:
            for number, name in enumerate(names, 1):
                if name not in os.environ:  # One with a value in it may be a secret.
                    shown = name if name.isidentifier() and name.isupper() else f"item {number}"
                    raise ValueError(f"{shown} names no variable that is set")
            return names

        @model_validator(mode="after")
        def _check_program(self) -> Self:
            name = self.command[0]
            if not (self.sandbox or shutil.which(self.words()[0]) or (self.folder and (self.folder / name).is_file())):
                raise ValueError(f"'{name}' is no program here, or on the PATH")
            return self

        def words(self) -> list[str]:
            """The command. It runs elsewhere, so a file that is here and not in `folder` gets its whole path."""
            if self.sandbox:
                return self.command
            return [str(Path(word).absolute()) if self._is_left_behind(word) else word for word in self.command]

        def _is_left_behind(self, word: str) -> bool:
            exists = os.path.isfile  # Unlike Path's, this takes a word of any length.
            return exists(word) and not (self.folder and exists(self.folder / word))

    config: Config
    _has_warned = False

    @property
    def needs(self) -> Collection[str]:
        return ("sandbox",) if self.config.sandbox else ()

    @cached_property
    def _places(self) -> asyncio.Semaphore:
        return asyncio.Semaphore(self.config.max_running)

    async def run(self, request: Request, env: Session, model: Model) -> Response:
        with waiting():
            await self._places.acquire()
        output, stop_reason = bytearray(), None
        try:
            async with serve_episode(request, env, model, timeout_seconds=self.config.timeout_seconds) as served:
                while not stop_reason:
                    output.clear()
                    ending = await launch(self._orders(served.request, served.key), served.url, self._machine, output)
                    if not served.has_answered and not ending.status:
                        raise _failed("got no answer from the model at OPENAI_BASE_URL or ANTHROPIC_BASE_URL", output)
                    is_scored = ending.is_the_models_doing(request, served.response, served.model_erred)
                    if ending.status and not (served.has_answered and is_scored):
                        raise _failed(f"ended with status {ending.status}", output)
                    if ending.status and served.model_erred:
                        break
                    stop_reason = ending.stop_reason(served.response)
                    if ending.status and not self._has_warned and stop_reason in (None, "incomplete"):
                        self._has_warned = True
                        crash = _failed(f"ended with status {ending.status} after the model's turn", output)
                        log.warning("Such episodes are scored as they stand: %s", crash)
                    if not await served.reply():
                        break
        except TimeoutError as error:
            raise _failed(f"was ended: {error}", output) from None
        finally:
            self._places.release()
        if stop_reason and not served.response.incomplete_details:
            cut_short = {"status": "incomplete", "incomplete_details": {"reason": stop_reason}}
            return served.response.model_copy(update=cut_short)
        return served.response

    @cached_property
    def _machine(self) -> Machine | None:
        machine = self.config.sandbox
        return machine and dataclasses.replace(machine, workdir=machine.workdir or "/app")

    def _orders(self, request: Request, key: str) -> dict[str, Any]:
        config = self.config
        return {
            "command": config.words(),
            "folder": config.folder and str(config.folder.absolute()),
            "variables": {name: os.environ[name] for name in config.variables},
            "key": key,
            "task": as_text(request),
            "request": request.to_dict(),
        }


def _failed(what: str, output: bytearray) -> ProgramFailed:
    last = output.decode(errors="replace").strip()
    return ProgramFailed(f"The program {what}. " + (f"Its last output:\n{last}" if last else "It printed nothing."))
