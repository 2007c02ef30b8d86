"""Episodes with several players."""

import asyncio
import json
from pathlib import Path

import pytest

import gym_core
from gym_core import (
    Agent,
    ContextOverflow,
    Group,
    GymError,
    Model,
    ModelError,
    MultiplayerEnvironment,
    Response,
    Reward,
    Verdict,
    current_episode,
    text_of,
    tool,
    training_sequences,
)
from gym_core.testing import ScriptedModel, call, play

AUCTION = '''
    import os
    from gym_core import MultiplayerEnvironment, Verdict, group_reward, reward, tool

    class Auction(MultiplayerEnvironment):
        """Ann bids, Bob bids, and Ann bids again. Each has a secret."""

        players = ("ann", "bob")

        def setup(self, task):
            self.bids = {"ann": 0, "bob": 0}
            self.moves = 0
            return "secret of ann"

        @tool
        def peek(self) -> str:
            """Pay to be told your secret again."""
            self.add_reward(-0.25)
            return f"secret of {self.player}"

        def reply(self, response):
            self.bids[self.player], self.moves = int(response.text), self.moves + 1
            if self.moves == 3:
                self.add_reward(0.125, player="bob")
                return None
            self.player = "bob" if self.player == "ann" else "ann"
            return f"secret of {self.player}"

        def verify(self, task, response):
            if os.environ.get("BROKEN") == str(self.bids["ann"]):
                raise KeyError("prize")
            winner = max(self.bids, key=self.bids.get) if self.moves == 3 else min({*self.players} - {self.player})
            return {one: Verdict(1 if one == winner else -1, details={"bid": self.bids[one]}) for one in self.players}

        @reward(weight=0)
        def spoke(self, task, response):
            assert f"secret of {min({*self.players} - {self.player})}" not in str(response.output)
            return sum(item.get("role") == "assistant" for item in response.output)

    class Ranked(Auction):
        @group_reward(weight=0)
        def highest(self, task, rollouts):
            assert {one.player for one in rollouts} == {self.player}
            return [max(one.verdict.details["bid"] for one in rollouts)] * len(rollouts)
'''


class Tokens(Model):
    """Says its turns in order, with a token for each character of the conversation."""

    def __init__(self, *scripts):
        super().__init__()
        self.scripts, self.requests, self.steps = scripts, [], {}

    async def respond(self, request):
        episode = current_episode()
        step = self.steps[episode] = self.steps.get(episode, -1) + 1
        self.requests.append(request)
        text = self.scripts[episode.rollout_index % len(self.scripts)][step]
        if isinstance(text, Exception):
            raise text
        prompt = [ord(letter) for item in request.input for letter in text_of(item["content"])]
        usage = {"input_tokens": len(prompt), "output_tokens": len(text), "total_tokens": len(prompt) + len(text)}
        return Response.of(text, usage=usage, model=f"{id(self)}").with_tokens(
            prompt, list(map(ord, text)), [-1.0] * len(text)
        )


@pytest.fixture(autouse=True)
def auction(write):
    manifest = "environments: {auction: {target: 'auction:Auction'}, ranked: {target: 'auction:Ranked'}}"
    write({"auction.py": AUCTION, "gym.yaml": manifest})


def texts(items):
    return [text_of(item.get("content", item.get("output"))) for item in items]


def test_each_player_has_a_private_view_a_reward_and_its_own_tokens(run):
    model = Tokens(["1", "22", "3"])
    summary, [rollout] = run("auction", model=model)
    assert [texts(request.input) for request in model.requests] == [
        ["Task 0.", "secret of ann"],
        ["Task 0.", "secret of bob"],
        ["Task 0.", "secret of ann", "1", "secret of ann"],
    ]
    assert "player" not in str(model.requests)
    ann, bob = training_sequences(rollout)
    for sequence, expected in ((ann, ("ann", "13", -1)), (bob, ("bob", "22", 1.125))):
        sampled = "".join(
            chr(token) for token, mask in zip(sequence.token_ids, sequence.loss_mask, strict=True) if mask
        )
        assert (sequence.player, sampled, sequence.reward) == expected
    assert [turn.reward for turn in ann.turns] == [0, -1]
    assert rollout.reward == 0.0625
    view = rollout.of_player("ann")
    assert (texts(view.request.input), texts(view.response.output)) == (
        texts(model.requests[0].input),
        ["1", "secret of ann", "3"],
    )
    assert (view.response.usage.output_tokens, view.verdict.parts["spoke"], view.steps) == (2, 2, 2)
    assert (summary.notes, summary.health.unhealthy) == ([], 0)


def test_each_player_samples_with_a_seed_of_its_own(run):
    model = Tokens(["1", "2", "3"])
    run("auction", model=model, num_repeats=2, num_repeats_add_seed=True)
    assert len({json.loads(request.metadata["extra_body"])["seed"] for request in model.requests}) == 4


def test_another_model_plays_a_player_and_gives_no_sequence(run):
    policy, other = Tokens(["1", "3"]), ScriptedModel("2")
    summary, [rollout] = run("auction", model=policy, models={"bob": other})
    assert (len(policy.requests), texts(other.requests[0].input)) == (2, ["Task 0.", "secret of bob"])
    assert [one.player for one in training_sequences(rollout)] == ["ann"]
    assert (training_sequences(rollout.of_player("bob")), rollout.of_player("bob").response.model) == ([], "scripted")
    assert (rollout.reward, rollout.players, rollout.steps) == (1, {"ann": "policy", "bob": "bob"}, 2)
    assert {role: used.calls for role, used in summary.usage.items()} == {"policy": 2, "bob": 1}
    assert (rollout.response.usage.output_tokens, summary.health.unhealthy) == (2, 0)


def test_with_every_player_named_no_policy_is_loaded(run):
    models = {"ann": ScriptedModel("1", "3"), "bob": ScriptedModel("2")}
    summary, [rollout] = run("auction", model=None, model_type="no_such_type", models=models)
    assert (summary.environments["auction"].players["ann"].mean, training_sequences(rollout)) == (1, [])
    assert summary.health.unhealthy == 0


def test_a_script_needs_no_price_and_no_token_counts_under_a_budget(run):
    class Script(ScriptedModel):
        is_free = True

    settings = {"max_cost": 1, "prices": {"policy": {"input": 1, "output": 1}}, "tasks": 3, "concurrency": 1}
    summary, _ = run("auction", model=Tokens(["1", "3"]), models={"bob": Script("2")}, **settings)
    assert (summary.scored, summary.cost) == (3, summary.usage["policy"].cost)


def test_metrics_are_by_player(gym, run, saying):
    summary, _ = run("auction", tasks=2, num_repeats=2, model=Tokens(["1", "2", "3"], ["1", "5", "3"], ["1", "2", "3"]))
    metrics = json.loads(summary.metrics_file.read_text())[0]["agent_metrics"]
    assert (metrics["mean/players/ann/reward"], metrics["mean/players/bob/reward"]) == (0, 0.125)
    assert (metrics["mean/players/bob/bid"], metrics["mean/players/bob/reward_components/verify"]) == (3.5, 0)
    Path("tasks.jsonl").write_text('{"input": "Bid."}')
    flags = ["--environment", "auction", "-i", "tasks.jsonl", *saying("1"), f"+models.bob.model_url={saying('2')[1]}"]
    shown = gym("eval", "run", *flags).stdout
    assert "players      ann  -1.000" in shown
    assert "bob   1.125, not the policy" in shown


def test_advantages_are_computed_within_a_player():
    model = Tokens(["1", "2", "3"], ["1", "5", "3"])
    [group] = gym_core.stream_groups(environment="auction", input=[{"input": "Bid."}], model=model, num_repeats=2)
    assert group.has_signal
    assert {name: one.advantages(scale=False) for name, one in group.by_player().items()} == {
        "ann": [1, -1],
        "bob": [-1, 1],
    }
    assert group.by_player()["ann"].turn_advantages(scale=False) == [[1, 1], [-1, -1]]
    with pytest.raises(GymError, match="within a player"):
        group.advantages()


def test_breaking_the_grader_gives_each_player_its_worst_reward(monkeypatch):
    monkeypatch.setenv("BROKEN", "9")
    model = Tokens(["1", "2", "3"], ["1", "5", "3"], ["1", "2", "9"])
    with gym_core.Collector(environment="auction", model=model) as collector:
        group = Group(rollouts=collector.play([{"input": "Bid."}] * 3))
    assert [(one.player, one.reward) for one in training_sequences(group.rollouts[2])] == [("ann", -1), ("bob", -0.875)]


def test_tools_and_step_rewards_belong_to_the_player_that_moves():
    rollout = play("auction", "1", call("peek"), call("peek"), "2", "3", task={"input": "Bid."})
    assert texts(rollout.of_player("bob").response.output)[1] == "secret of bob"
    assert rollout.verdict.players["bob"].step_rewards == [-0.25, -0.25, 0.125]
    assert rollout.verdict.players["ann"].step_rewards == []


def test_a_plugin_scores_each_player_of_the_policy_on_its_own_turns(run):
    class Letters(Reward):
        def score(self, task, response):
            assert len(task.responses_create_params["input"]) == 2
            return response.usage.output_tokens

    _, [both] = run("auction", model=Tokens(["1", "2222", "3"]), reward=Letters())
    assert [one.parts["Letters"] for one in both.verdict.players.values()] == [2, 4]
    _, [one] = run("auction", model=Tokens(["1", "3"]), models={"bob": ScriptedModel("2")}, reward=Letters())
    assert "Letters" not in one.verdict.players["bob"].parts


@pytest.mark.parametrize(
    ("turns", "settings", "reason", "loser"),
    [
        (["1", {"cut_off": "2"}], {}, "max_output_tokens", "bob"),
        (["1", "2"], {"max_steps": 1}, "max_steps", "ann"),
        ([call("peek"), call("peek"), "1", "2"], {"max_steps": 3}, "max_steps", "ann"),
        ([Response.of("1", usage={"output_tokens": 9}), "2"], {"max_episode_tokens": 9}, "max_episode_tokens", "ann"),
        (["1", "2", ContextOverflow("too long")], {}, "context_overflow", "ann"),
    ],
)
def test_a_limit_ends_the_episode_at_the_player_whose_move_is_missing(run, turns, settings, reason, loser):
    _, [rollout] = run("auction", *turns, **settings)
    assert (rollout.stop_reason, rollout.of_player(loser).verify_reward) == (reason, -1)
    assert {name: one.stop_reason for name, one in rollout.by_player().items() if one.truncated} == {loser: reason}


def test_a_player_that_takes_its_time_uses_up_only_its_own(run):
    class Slow(Tokens):
        async def respond(self, request):
            await asyncio.sleep(0.6)
            return await super().respond(request)

    _, [rollout] = run("auction", model=Slow(["1"]), models={"bob": ScriptedModel("2")}, max_episode_seconds=0.5)
    assert (rollout.stop_reason, rollout.of_player("bob").verdict.details, rollout.reward) == (
        "max_episode_seconds",
        {"bid": 2},
        -1,
    )


def test_an_opponents_fault_is_a_failure_and_a_resume_repeats_no_move(run):
    class Plain(Tokens):
        async def respond(self, request):
            return (await super().respond(request)).model_copy(update={"model": "m"})

    _, [failed] = run("auction", model=Plain(["1"]), models={"bob": ScriptedModel(ModelError("down"))})
    assert (failed.failure.stage, failed.calls[-1].role) == ("model", "bob")
    assert [item["player"] for item in failed.response.output] == ["ann", "ann", "bob"]
    policy = Plain(["3"])
    summary, [rollout] = run("auction", model=policy, models={"bob": ScriptedModel("2")}, resume=True)
    assert (texts(rollout.of_player("ann").response.output), len(policy.requests)) == (["1", "secret of ann", "3"], 1)
    assert summary.restarts == 0


def test_turns_are_rebuilt_from_a_failure_row(run, monkeypatch):
    monkeypatch.setenv("BROKEN", "3")
    run("auction", "1", call("peek"), "2", "3")
    Path("out/rollouts_open_turns.log").unlink()
    monkeypatch.delenv("BROKEN")
    model = ScriptedModel()
    summary, [rollout] = run("auction", model=model, resume=True)
    assert (model.requests, summary.restarts, rollout.of_player("ann").reward) == ([], 0, 1)


def test_an_agent_that_stops_at_the_answer_plays_every_move(run):
    _, [rollout] = run("auction", "1", "2", "3", agent="single_turn")
    assert rollout.verdict == run("auction", "1", "2", "3")[1][0].verdict


def test_probes_look_for_a_signal_within_each_player(run):
    settings = {"tasks": 2, "num_repeats": 4, "probe_repeats": 2}
    summary, _ = run("auction", model=Tokens(["1", "2", "3"], ["1", "5", "3"]), **settings)
    assert (summary.scored, summary.environments["auction"].parts["verify"].ci95) == (8, (0, 0))
    assert run("auction", model=Tokens(["1", "2", "3"]), **settings)[0].scored == 4
    assert gym_core.summarize_run(gym_core.StoredRun("out"))["auction"].missing == 0


def test_an_agent_cannot_move_for_the_next_player(run):
    class Pushy(Agent):
        async def run(self, request, env, model):
            turn = await model.respond(request)
            await env.reply(turn)
            await env.reply(turn)
            assert "secret" not in (await env.call(call("peek")))["output"]
            return turn

    _, [rollout] = run("auction", "1", "2", "3", agent=Pushy())
    assert texts(rollout.response.output)[:4] == ["secret of ann", "1", "secret of bob", "2"]
    assert rollout.verdict.players["bob"].details == {"bid": 2}


def test_players_are_the_same_everywhere_and_reverify_reproduces_them(gym, run, by_repeat):
    found = []
    for name, settings in {"inline": {}, "workers": {"workers": 2}, "process": {"placement": "process"}}.items():
        models = {"bob": ScriptedModel(call("peek"), "2")}
        run("ranked", num_repeats=2, model=by_repeat(["1", "3"], ["1", "0"]), models=models, output=name, **settings)
        gym("eval", "reverify", name, "--fail-on-change")
        for folder in (name, f"{name}/reverified"):
            rollouts = sorted(gym_core.read_rollouts(folder), key=lambda one: one.rollout_index)
            found.append([(one.verdict, one.players, texts(one.response.output)) for one in rollouts])
    assert all(one == found[0] for one in found)
    assert [verdict.parts for verdict, *_ in found[0]] == [
        {"verify": reward, "spoke": 2, "highest": 3} for reward in (1, -1)
    ]


def test_mistakes_in_an_environment_with_players_are_named(run):
    class Lost(MultiplayerEnvironment):
        players = ("a", "b")

        def reply(self, response):
            if response.text == "pass":
                self.player = "c"
                return "Your turn."
            return response.output if response.text == "forward" else None

        @tool
        def move(self) -> str:
            """Move."""
            self.player = "b"
            return "The secret of b."

        def verify(self, task, response):
            return Verdict(1)

    class Alone(Lost):
        players = "ab"

    assert "self.player is 'c', and should be one of a, b" in run(Lost, "pass")[1][0].failure.message
    assert "a reward for each of ['a', 'b'], not a Verdict" in run(Lost, "stop")[1][0].failure.message
    assert "Pass on another player's move as text" in run(Lost, "forward")[1][0].failure.message
    model = ScriptedModel(call("move"), "stop")
    assert "Only setup and reply can pass the turn" in run(Lost, model=model)[1][0].failure.message
    assert len(model.requests) == 1
    with pytest.raises(GymError, match=r"Alone\.players should be different names"):
        run(Alone)
    with pytest.raises(GymError, match=r"a model for 'bobb'.*Did you mean 'bob'"):
        run("auction", models={"bobb": ScriptedModel()})
