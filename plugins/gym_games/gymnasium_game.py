"""A Gymnasium environment, played in text."""

from typing import Any, ClassVar

from gym_core import GymError, Task
from gym_games.game import Game, Step
from gym_games.moves import InvalidMove

_HOW_TO_MOVE = "Reply with one of the actions that the rules allow."


class GymnasiumGame(Game):
    """Set `env_id` and `rules`, and define `render` and `parse`."""

    env_id: ClassVar[str]
    """What `gymnasium.make` is given, such as `FrozenLake-v1`."""

    env: Any = None
    """The episode's Gymnasium environment."""

    def render(self, observation: Any, info: dict[str, Any]) -> str:
        """An observation, as the model is to read it."""
        raise NotImplementedError

    def parse(self, text: str) -> Any:
        """The action in a reply.

        Raise `InvalidMove` if there is none. A `ValueError`, a `LookupError` and an action outside the action space
        are invalid moves too, so `int(text)` and `ACTIONS[text]` need no guard.
        """
        raise NotImplementedError

    def make(self, task: Task) -> Any:
        """A new Gymnasium environment. Override this to pass arguments or to add wrappers."""
        try:
            import gymnasium
        except ModuleNotFoundError as error:
            raise GymError(f"{type(self).__name__} needs Gymnasium: pip install 'gym-core[gymnasium]'") from error
        return gymnasium.make(self.env_id)

    def reset(self, task: Task) -> str:
        self.env = self.make(task)
        return self.render(*self.env.reset(seed=task.seed))

    def step(self, text: str) -> Step:
        try:
            action = self.parse(text)
            allowed = self.env.action_space.contains(action)
        except (ValueError, LookupError, OverflowError):
            allowed = False
        if not allowed:
            raise InvalidMove(_HOW_TO_MOVE)
        observation, reward, terminated, truncated, info = self.env.step(action)
        shown = "" if terminated or truncated else self.render(observation, info)
        return Step(shown, float(reward), terminated=bool(terminated), truncated=bool(truncated))

    def close(self) -> None:
        if self.env is not None:
            self.env.close()
