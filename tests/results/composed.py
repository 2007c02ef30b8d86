"""Real runs whose reward has parts or players, for the tests of everything that reads stored runs."""

import json

from gym_core import (
    Environment,
    GymError,
    Model,
    MultiplayerEnvironment,
    Response,
    ToolCall,
    Verdict,
    current_episode,
    evaluate,
    group_reward,
    reward,
    tool,
)

USAGE = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}


class Quiz(Environment):
    def verify(self, task, response):
        if response.text.startswith("crash"):
            raise KeyError("no such answer")
        return float(response.text.startswith("right"))


class Searched(Quiz):
    @tool
    def search(self, query: str) -> str:
        """Search."""
        self.add_reward(-0.25)
        return "found"


def priced(weight=-0.1, name="words", base=Searched):
    """Return an environment that also pays `weight` for each word of the reply."""
    return type("Quiz", (base,), {name: reward(weight=weight)(lambda self, task, response: len(response.text.split()))})


class Ranked(priced()):
    @group_reward(weight=0.5)
    def ranked(self, task, rollouts):
        return [one.rollout_index for one in rollouts]


class Says(Model):
    """Says `text(task, repeat)`, after `searches(task)` calls of the tool. A text of None stops the run."""

    def __init__(self, text, searches=lambda n: 0):
        super().__init__()
        self.text, self.searches = text, searches

    async def respond(self, request):
        n = int(request.input[0]["content"].split()[-1])
        if sum(item.get("type") == "function_call" for item in request.input) < self.searches(n):
            call = ToolCall("search", json.dumps({"query": "q"}))
            return Response.of(reasoning="I will look.", tool_calls=[call], usage=USAGE)
        if (text := self.text(n, current_episode().rollout_index)) is None:
            raise GymError("Stop here.")
        return Response.of(text, usage=USAGE | {"output_tokens": len(text.split())})


def duel(first="north", second="south"):
    """Return a zero-sum game in which each player names a number, and the higher one wins."""

    class Duel(MultiplayerEnvironment):
        players = (first, second)

        def setup(self, task):
            self.bids = []
            return "You bid first."

        def reply(self, response):
            self.bids.append(int(response.text.split()[0]))
            if len(self.bids) == 2:
                return None
            self.player = second
            return "You bid second."

        def verify(self, task, response):
            won = (self.bids[0] > self.bids[1]) - (self.bids[0] < self.bids[1])
            return {first: Verdict(won, details={"bid": self.bids[0]}), second: -won}

    return Duel


class Bids(Model):
    """Bids `first(task, repeat)` as the first player, and 1 as the second."""

    def __init__(self, first):
        super().__init__()
        self.first = first

    async def respond(self, request):
        n, is_first = int(request.input[0]["content"].split()[-1]), "first" in request.input[-1]["content"]
        bid = self.first(n, current_episode().rollout_index) if is_first else 1
        return Response.of(str(bid), usage=USAGE | {"output_tokens": 10 + bid})


def run(output, environment, model, tasks=range(12), **settings):
    settings = {"concurrency": 1, "max_failure_rate": None, **settings}
    rows = [{"input": f"Question {n}"} for n in tasks]
    return evaluate(environment=environment, model=model, input=rows, output=output, **settings)
