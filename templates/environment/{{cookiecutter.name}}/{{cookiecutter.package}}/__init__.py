{% macro reward(condition) -%}
{% if (cookiecutter._best, cookiecutter._worst) == ("1.0", "0.0") %}float({{ condition }}){% else %}{{ cookiecutter._best }} if {{ condition }} else {{ cookiecutter._worst }}{% endif %}
{%- endmacro -%}
{% if cookiecutter._base -%}
"""The tasks and cases of {{ cookiecutter.name }}. Its grader is that of {{ cookiecutter._base }}."""
{% elif cookiecutter._style == "tools" -%}
from gym_core import Environment, tool
from pydantic import BaseModel


class {{ cookiecutter.class_name }}(Environment):
    class TaskData(BaseModel):
        start: int
        target: int

    def setup(self, task):
        self.coins = task.start

    @tool
    def add_coins(self, amount: int) -> str:
        """Put coins into the jar."""
        self.coins += amount
        return f"The jar now holds {self.coins} coins."

    def verify(self, task, response) -> float:
        return {{ reward("self.coins == task.target") }}

    def references(self, task):
        """Yield the right ways to play a task. `gym env audit` tries them, and makes cheats from them."""
        yield [{"tool": "add_coins", "arguments": {"amount": task.target - task.start}}, "Done."]
{% elif cookiecutter._style == "single-turn" -%}
from gym_core import Environment, Verdict
from pydantic import BaseModel


class {{ cookiecutter.class_name }}(Environment):
    class TaskData(BaseModel):
        answer: str

    def verify(self, task, response) -> Verdict:
        given = response.text.strip(" \n.*").lower()
        reward = {{ reward("given == task.answer.lower()") }}
        return Verdict(reward, details={"extracted_answer": given or None})

    def references(self, task):
        """Yield the right replies to a task. `gym env audit` tries them, and makes cheats from them."""
        yield task.answer
{% else -%}
import re

from gym_core import Environment
from pydantic import BaseModel


class {{ cookiecutter.class_name }}(Environment):
    class Config(BaseModel):
        guesses: int = 5

    class TaskData(BaseModel):
        secret: int

    def setup(self, task):
        self.secret, self.left, self.won = task.secret, self.config.guesses, False

    def reply(self, response) -> str | None:
        # The number must stand alone. Otherwise "3 or 7" and "not 7" would win too.
        guess = re.fullmatch(r"-?[0-9]{1,9}", response.text.strip(" \n.*"))
        self.left -= 1
        self.won = bool(guess) and int(guess[0]) == self.secret
        if self.won or not self.left:
            return None
        if not guess:
            return "Reply with only a number."
        return "Higher." if int(guess[0]) < self.secret else "Lower."

    def verify(self, task, response) -> float:
        return {{ reward("self.won") }}

    def references(self, task):
        """Yield the right ways to play a task. `gym env audit` tries them, and makes cheats from them."""
        yield [str(task.secret)]
        yield [str(task.secret + 1), str(task.secret)]
{% endif -%}
