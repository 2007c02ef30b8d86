import re

from gym_core import Model, MultiplayerEnvironment, Request, Response, text_of
from pydantic import BaseModel


def last_number(text: str) -> int | None:
    """Return the number that ends a text. One that is only mentioned along the way is no move."""
    found = re.search(r"\b([0-9]{1,9})\W*$", text)
    return int(found[1]) if found else None


class {{ cookiecutter.class_name }}(MultiplayerEnvironment):
    """Every player sees the task's input. What `setup` and `reply` return goes to `self.player` alone."""

    class TaskData(BaseModel):
        boxes: int
        prize: int

    players = ("hider", "seeker")

    def setup(self, task) -> str:
        self.boxes, self.opened = range(1, task.boxes + 1), None
        return f"You are the hider. Give your hint. The prize is in box {task.prize}."

    def reply(self, response) -> str | None:
        box = last_number(response.text)
        if box not in self.boxes:
            return None
        if self.player == "seeker":
            self.opened = box
            return None
        self.player = "seeker"
        # Pass on the move and not the reply, in which the hider may have given the secret away.
        return f"You are the seeker. Open a box. The hider hints at box {box}."

    def verify(self, task, response) -> dict[str, float]:
        if self.opened is None:  # The player whose turn it is named no box, or was cut short.
            loser = self.player
        else:
            loser = "hider" if self.opened == task.prize else "seeker"
        return {player: {{ cookiecutter._worst }} if player == loser else {{ cookiecutter._best }} for player in self.players}

    def references(self, task):
        """Yield whole games, with the turns of both players, that one of them wins. `gym env audit` tries them."""
        prize, empty = str(task.prize), str(task.prize % task.boxes + 1)
        yield [empty, prize]  # The seeker sees through a bluff.
        yield [empty, empty]  # The bluff works.


class {{ cookiecutter.class_name }}Opponent(Model):
    """Names the box that it was last told of, so it never bluffs and trusts every hint."""

    is_free = True

    async def respond(self, request: Request) -> Response:
        return Response.of(str(last_number(text_of(request.input[-1].get("content")))))
