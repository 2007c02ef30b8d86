"""The options of a model server's client."""

from typing import Any

from pydantic import BaseModel, ConfigDict, SecretStr, field_validator
from yarl import URL

from gym_core.contracts.component import operational
from gym_core.masking import scrub


class EndpointConfig(BaseModel):
    """How to reach a model server. The `Config` of a model type that uses `Endpoint` extends this."""

    model_config = ConfigDict(coerce_numbers_to_str=True, hide_input_in_errors=True)

    base_url: list[str] = operational([], description="The server's URL, or those of several replicas.")
    api_key: SecretStr | None = operational(None, description="Sent as a bearer token.")
    default_headers: dict[str, str] = operational({}, description="Sent with every request.")
    timeout_seconds: float = operational(
        1800.0, gt=0, description="A reply is given up when the server has finished none for three times this long."
    )
    max_attempts: int = operational(10, ge=1, description="Attempts at one request while the server is otherwise up.")
    outage_seconds: float = operational(300.0, ge=0, description="How long to ride out an outage or a rate limit.")
    readiness_timeout_seconds: float = operational(
        10.0, ge=0, description="How long to wait for the server's first answer. 0 skips the check."
    )
    require_tool_parser: bool = operational(True, description="Stop if the server returns tool calls as plain text.")

    @field_validator("base_url", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        return [value] if isinstance(value, str) else value

    @field_validator("base_url")
    @classmethod
    def _check_urls(cls, urls: list[str]) -> list[str]:
        for url in urls:
            parsed = URL(url)
            if parsed.scheme not in ("http", "https") or not parsed.host:
                raise ValueError(f"'{scrub(url)}' should be a URL such as http://localhost:8000/v1")
        return urls

    @field_validator("api_key")
    @classmethod
    def _check_key(cls, key: SecretStr | None) -> SecretStr | None:
        text = key.get_secret_value().strip() if key else ""
        if not (text.isascii() and text.isprintable()):
            raise ValueError("holds a line break or a character outside ASCII")
        return SecretStr(text) if text else None
