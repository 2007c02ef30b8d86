"""Which servers to use, and how many may run at once."""

import asyncio
import shlex
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from pydantic import BaseModel, ConfigDict, Field, PrivateAttr, SecretStr, field_validator, model_validator

from gym_core import Places, operational

_SHORTEST_SECRET = 8  # Masking a value such as "debug" wherever it occurs would garble results.


class Server(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True)

    command: list[str] | None = Field(
        default=None, min_length=1, description="Starts a stdio server. A first word of `python` means our own Python."
    )
    env: dict[str, SecretStr] = Field(default={}, description="Variables for the command, all treated as secrets.")
    url: str | None = operational(None, description="The endpoint of a Streamable HTTP server.")
    headers: dict[str, SecretStr] = operational({}, description="Sent to the url, all treated as secrets.")

    @field_validator("command", mode="before")
    @classmethod
    def _split(cls, command: Any) -> Any:
        return shlex.split(command) if isinstance(command, str) else command

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.command and self.url:
            raise ValueError("give 'command' or 'url', not both")
        if self.url is not None and not ((parts := urlsplit(self.url)).scheme in ("http", "https") and parts.hostname):
            raise ValueError("'url' should be like http://HOST:PORT/mcp")
        if self.env and not self.command:
            raise ValueError("'env' needs 'command'")
        if self.headers and not self.url:
            raise ValueError("'headers' needs 'url'")
        return self

    def mask(self, text: str) -> str:
        """Text from the server, without the secrets that it was given."""
        values = [one.get_secret_value().strip() for one in (*self.env.values(), *self.headers.values())]
        values += [one.get_secret_value().strip().rpartition(" ")[2] for one in self.headers.values()]  # Bearer ...
        for value in sorted(values, key=len, reverse=True):
            if len(value) >= _SHORTEST_SECRET and value in text and not _is_path(value):
                text = text.replace(value, "****")
        return text


class Options(Server):
    servers: dict[str, Server] = Field(
        default={}, description="More servers, by name, each with `command` and `env` or `url` and `headers`."
    )
    tools: list[str] | None = Field(default=None, description="The only tools that the model may call. Default: all.")
    max_processes: int = operational(16, ge=1, description="How many copies of each stdio server may run at once.")

    _places: tuple[asyncio.AbstractEventLoop, Places] | None = PrivateAttr(default=None)

    @model_validator(mode="after")
    def _check_servers(self) -> Self:
        if not (self.command or self.url or self.servers):
            raise ValueError("give the MCP server's 'command' or 'url'")
        for name, server in self.servers.items():
            if not (server.command or server.url):
                raise ValueError(f"'servers.{name}' needs 'command' or 'url'")
        return self

    def labelled(self) -> dict[str, Server]:
        """Every server, under the words that messages use for it."""
        first: dict[str, Server] = {"The MCP server": self} if self.command or self.url else {}
        return first | {f"The MCP server '{name}'": server for name, server in self.servers.items()}

    def places(self) -> Places:
        """Kept here because the options are the one object that a run's episodes share."""
        loop = asyncio.get_running_loop()
        if self._places is None or self._places[0] is not loop:
            self._places = (loop, Places(self.max_processes, "environment_options.max_processes"))
        return self._places[1]


def _is_path(value: str) -> bool:
    try:
        return value.startswith("/") and Path(value).exists()
    except OSError:
        return False
