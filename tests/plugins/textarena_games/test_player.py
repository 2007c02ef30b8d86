"""What needs no TextArena: the agent, and the listing."""

import gym_core
from gym_core import Environment
from gym_core.testing import ScriptedModel
from gym_plugins.hosts.textarena_games.listing import games


class Board(Environment):
    def setup(self, task):
        self.turns = iter(["[...] two", "[...]", "anew", None])
        return "one"

    def reply(self, response):
        return next(self.turns)

    def verify(self, task, response):
        return float(response.text == "d")


def test_the_agent_sends_only_the_system_prompt_and_the_whole_observation():
    model, system = ScriptedModel(*"abcd"), {"role": "system", "content": "Play."}
    (rollout,) = gym_core.stream(environment=Board, agent="textarena_player", input=[{"input": [system]}], model=model)
    seen = ["one", "one two", "one two", "anew"]
    assert [one.input for one in model.requests] == [[system, {"role": "user", "content": text}] for text in seen]
    assert (rollout.reward, len(rollout.response.output)) == (1, 7)


def test_the_listing_reads_the_registry_without_running_it(write, tmp_path):
    source = """
        raise SystemExit
        register_with_versions(id="Nim-v0", entry_point="textarena.envs.Nim.env:NimEnv", wrappers=W, piles=[3, 4])
        register_with_versions(id="Debate-v0", entry_point="textarena.envs.Debate.env:DebateEnv", wrappers=W)
        # register_with_versions(id="Coup-v0", entry_point="textarena.envs.Coup.env:CoupEnv", wrappers=W)
    """
    write({"textarena/envs/__init__.py": source})
    assert games(tmp_path) == {"Nim-v0": "The TextArena game Nim, with piles=[3, 4]"}
