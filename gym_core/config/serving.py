"""The settings of serving, and of reaching what is served."""

import os
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, SecretStr

Port = Annotated[int, Field(ge=1, le=65535)]


class HeadAddress(BaseModel):
    model_config = ConfigDict(extra="forbid")

    host: str | None = None
    port: Port = 11000


class ServingSettings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    placement: str | dict[str, str] | None = Field(
        None, description="Where environments run: `inline`, `process`, `venv` or `url`; or `NAME: placement`."
    )
    environment_url: str | dict[str, str] | None = Field(
        None, description="The server of an environment that is placed at a URL; or `NAME: URL`."
    )
    no_serve: bool = Field(False, description="Collect from running servers, found through the head server.")
    head_server: HeadAddress = Field(HeadAddress(), description="Its `host` and `port`. Default: port 11000.")
    default_host: str = Field("127.0.0.1", description="The address that servers listen on.")
    use_absolute_ip: bool = Field(False, description="Listen on the address of this machine's name.")
    port_range_low: Port = Field(10001, description="The lowest port for an instance that names none.")
    port_range_high: Port = Field(20000, description="The highest.")
    server_token: SecretStr | None = Field(
        None, description="The bearer token that servers ask for and clients send. Default: `GYM_SERVER_TOKEN`."
    )
    allow_unauthenticated: bool = Field(False, description="Serve other users and machines without a token.")
    expose_tools_over_mcp: bool = Field(False, description="Offer each served environment's tools at `/mcp`.")
    max_sessions: int = Field(16384, ge=1, description="Open sessions per served environment.")
    session_idle_seconds: float = Field(3600, gt=0, description="A session that is not used for so long is closed.")
    max_body_bytes: int = Field(256 * 2**20, ge=1, description="The largest request that a server takes.")
    server_spinup_timeout_seconds: float = Field(
        600, ge=0, description="How long a child process may take to answer. 0 is no limit."
    )
    dry_run: bool = Field(False, description="For `gym env start`: check and build everything, and serve nothing.")

    @property
    def token(self) -> str | None:
        given = self.server_token.get_secret_value() if self.server_token else os.environ.get("GYM_SERVER_TOKEN", "")
        return given.strip() or None

    @property
    def host(self) -> str:
        import socket

        return socket.gethostbyname(socket.gethostname()) if self.use_absolute_ip else self.default_host


def for_name(setting: Any, name: str) -> Any:
    """The value of a setting that is one for all, or a mapping by name."""
    return setting.get(name) if isinstance(setting, dict) else setting
