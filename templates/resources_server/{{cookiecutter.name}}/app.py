"""The model is asked how often a letter occurs in a word, and may call a tool to spell the word first."""

{% if cookiecutter._has_fixtures %}from pathlib import Path
{% endif -%}
from typing import ClassVar

from fastapi import FastAPI
from nemo_gym.base_resources_server import (
    BaseResourcesServerConfig,
    BaseVerifyRequest,
    BaseVerifyResponse,
    ReverifyMode,
    SimpleResourcesServer,
)
{% if cookiecutter._has_fixtures %}from nemo_gym.verifier_fixture import VerifierFixture
{% endif -%}
from pydantic import BaseModel


class {{ cookiecutter.class_name }}ResourcesServerConfig(BaseResourcesServerConfig):
    """A field that you add here can be set in configs/{{ cookiecutter.name }}.yaml."""

    # The reward depends on the request alone, so stored rollouts can be graded again.
    REVERIFY_MODE: ClassVar[ReverifyMode] = ReverifyMode.STATELESS


class SpellRequest(BaseModel):
    word: str


class SpellResponse(BaseModel):
    letters: list[str]


class {{ cookiecutter.class_name }}VerifyRequest(BaseVerifyRequest):
    """A task's row with the model's response. A field of the row reaches `verify` only if it is declared here."""

    count: int


class {{ cookiecutter.class_name }}Verifier:
    """The grader is a class of its own, so that the tests can call it with no server."""

    async def verify(self, body: {{ cookiecutter.class_name }}VerifyRequest) -> BaseVerifyResponse:
        is_right = body.response.output_text.strip(" \n.*") == str(body.count)
        return BaseVerifyResponse(**body.model_dump(), reward=float(is_right))


class {{ cookiecutter.class_name }}ResourcesServer({{ cookiecutter.class_name }}Verifier, SimpleResourcesServer):
    ray_enabled: ClassVar[bool] = False
    config: {{ cookiecutter.class_name }}ResourcesServerConfig

    def setup_webserver(self) -> FastAPI:
        """Add a route for each tool. A task offers a tool by listing it under the route's name."""
        app = super().setup_webserver()
        app.post("/spell")(self.spell)
        return app

    async def spell(self, body: SpellRequest) -> SpellResponse:
        """Return the letters of a word."""
        return SpellResponse(letters=list(body.word))


{% if cookiecutter._has_fixtures -%}
VERIFIER_FIXTURE = VerifierFixture(
    server_factory={{ cookiecutter.class_name }}Verifier,
    request_model={{ cookiecutter.class_name }}VerifyRequest,
    cases_path=Path(__file__).parent / "tests/verifier_cases.jsonl",
)

{% endif -%}
if __name__ == "__main__":
    {{ cookiecutter.class_name }}ResourcesServer.run_webserver()
