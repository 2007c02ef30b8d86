"""Servers written with the real OpenEnv, run by its own Python. Prints its port and serves on loopback."""

import os
import socket

import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, Observation, State, create_app
from openenv.core.env_server.mcp_environment import MCPEnvironment
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation
from pydantic import field_validator


class Say(Action):
    """Say a word."""

    word: str

    @field_validator("word")
    @classmethod
    def _polite(cls, word):
        if word == "rude":
            raise ValueError("be polite")
        return word


class Heard(Observation):
    text: str


class Words(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True

    def reset(self, seed=None, episode_id=None, goal="stop", **more):
        self.goal = goal
        return Heard(text=f"Seed {seed}.", reward=100, metadata={"goal": goal})

    def step(self, action, **more):
        if action.word == "raise":
            raise RuntimeError("illegal move")
        if action.word == "offline":
            raise ConnectionRefusedError(111, "Connection refused")
        if action.word in ("hush", "end"):
            return Heard(text="", done=action.word == "end")
        if action.word == "die":
            os._exit(1)
        won = action.word == self.goal
        text = None if action.word == "bug" else f"Heard {action.word}."
        return Heard(text=text, reward=1 if won else 0.25, done=won)

    @property
    def state(self):
        return State(episode_id=self.goal)  # Raises before a reset.


class Adder(MCPEnvironment):
    def __init__(self):
        tools = FastMCP("adder")

        @tools.tool
        def add(a: int, b: int) -> int:
            """Add two numbers."""
            return a + b

        super().__init__(tools)

    def reset(self, seed=None, episode_id=None, **more):
        return Observation(metadata={"status": "ready"})

    def _step_impl(self, action, **more):
        raise NotImplementedError

    async def step_async(self, action, **more):
        observation = await super().step_async(action, **more)
        observation.reward = 1 if getattr(observation, "result", None) else None
        return observation

    @property
    def state(self):
        return State()


app = FastAPI()
app.mount("/words", create_app(Words, Say, Heard, max_concurrent_envs=2))
app.mount("/adder", create_app(Adder, CallToolAction, CallToolObservation))
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="critical", ws_ping_interval=0.5, ws_ping_timeout=2)).run([listener])
