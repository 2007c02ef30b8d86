"""`textarena` against the real package, and beside TextArena's own loop."""

import json
import os
import random
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

import gym_core
from gym_core import GymError, Model, Response
from gym_core.testing import ScriptedModel
from gym_plugins.hosts.textarena_games.listing import games

pytestmark = pytest.mark.hosting

VENV = Path(__file__).parents[3] / "build/textarena"
MOST_MOVES = 24


@pytest.fixture(scope="module")
def packages():
    assert VENV.is_dir(), "run `make test-hosting`, which builds the venv"
    return next(VENV.glob("lib/*/site-packages"))


@pytest.fixture
def words(packages, write, monkeypatch, tmp_path):
    """Stand-ins for NLTK's data: some words from TextArena's own dictionary, and a tagger for which all are nouns."""
    dictionary = next(packages.glob("textarena/**/en_US.dic")).read_text(errors="replace")
    some = "\n".join(re.findall(r"^([a-z]{3,5})(?:/|$)", dictionary, re.M)[::4])
    tagger = "nltk/taggers/averaged_perceptron_tagger_eng/averaged_perceptron_tagger_eng"
    write({"nltk/corpora/words/en": some, "nltk/corpora/words/en-basic": some})
    write({f"{tagger}.weights.json": "{}", f"{tagger}.tagdict.json": "{}", f"{tagger}.classes.json": '["NN"]'})
    monkeypatch.setenv("NLTK_DATA", str(tmp_path / "nltk"))


def play(game, model, options=None, **settings):
    settings = {"limit": 1, "output": "run", "environment_options": options or {}} | settings
    return list(gym_core.stream(environment=f"textarena/{game}", search_dir=[VENV], model=model, **settings))


def rewards_of(rollout):
    return [one.reward for one in rollout.verdict.players.values()] or [rollout.reward]


def guess(observation):
    """Return a move that the observation decides: mostly one of those that it shows, and sometimes junk."""
    chance = random.Random(observation)
    shown = [one for one in re.findall(r"\[[^\[\]\n]{1,40}\]", observation) if not re.match(r"\[(GAME|Player)", one)]
    if not shown or chance.random() < 0.08:
        return "I pass."
    move = chance.choice(shown[-12:] if chance.random() < 0.6 else shown)
    return re.sub(r"\d+", lambda _: str(chance.randrange(6)), move) if chance.random() < 0.25 else move


def answer(body):
    message = {"role": "assistant", "content": f" {guess(body['messages'][-1]['content'])}\n"}
    return {"choices": [{"message": message, "finish_reason": "stop"}]}


def one_of_each_kind(packages):
    first = {}
    for name, description in games(packages).items():
        first.setdefault(description.partition(",")[0], name)
    return [*first.values(), "TicTacToe-v0-train", "FrozenLake-v0-train", "KuhnPoker-v0-train"]


def test_interleaved_games_send_the_requests_and_give_the_rewards_of_textarenas_own_loop(packages, words, serve):
    names, ours, theirs = one_of_each_kind(packages), serve(answer), serve(answer)
    rollouts = []
    for start in range(0, len(names), 8):
        rollouts += gym_core.stream(
            environment=[f"textarena/{name}" for name in names[start : start + 8]],
            search_dir=[VENV],
            model_url=ours.url,
            environment_options={"size": 4, "max_moves": MOST_MOVES},
            output=f"run{start}",
        )
    assert [(one.environment, one.failure) for one in rollouts if one.failure] == []
    episodes = json.dumps([[one.task.game, len(rewards_of(one)), one.task.seed] for one in rollouts])
    command = [VENV / "bin/python", Path(__file__).with_name("own_loop.py"), theirs.url, episodes, str(MOST_MOVES)]
    printed = subprocess.check_output(command, env=os.environ | {"PYTHONHASHSEED": "0"}, text=True)
    results = {(game, seed): own for game, seed, own in map(json.loads, re.findall("^RESULT (.*)", printed, re.M))}

    sent = [Counter(json.dumps(one["messages"]) for one in side) for side in (ours.requests, theirs.requests[1:])]
    assert {one[:400] for one in (sent[0] - sent[1]) + (sent[1] - sent[0])} == set()
    assert {key for one in ours.requests for key in one} == {"model", "messages"}
    counts, agreeing, values = Counter(requests=len(ours.requests)), set(), set()
    for rollout in rollouts:
        own = results.get((rollout.task.game, rollout.task.seed))
        for number, verdict in enumerate(list(rollout.verdict.players.values()) or [rollout.verdict]):
            counts.update(moves=verdict.details["moves"], invalid=verdict.details["invalid_moves"])
            assert verdict.details["finished"] == bool(own)
            reward, is_out = own[number] if own else (None, True)
            assert verdict.components.get("game_reward") == (None if isinstance(reward, str) else reward)
            if verdict.reward == reward:
                counts["same"] += 1
                agreeing.add(rollout.task.game)
                values.add(reward)
            elif rollout.task.game != "Set-v0" and not rollout.task.game.startswith("Poker"):
                counts["lowered" if own else "unfinished"] += 1
                assert is_out
                assert verdict.reward <= 0
    print(len(names), "games,", len(agreeing), "with equal rewards,", len(values), "values,", dict(counts))
    assert len(agreeing) >= 50
    assert len(values) > 10
    assert counts["invalid"] < counts["moves"] / 2


def test_no_game_fails_on_a_reply_that_is_cut_off(packages, words):
    class CutOff(Model):
        async def respond(self, request):
            return Response.of("Let me", incomplete="max_output_tokens")

    names, rollouts = [f"textarena/{name}" for name in one_of_each_kind(packages)], []
    for start in range(0, len(names), 8):
        some = {"environment": names[start : start + 8], "output": f"run{start}", "environment_options": {"size": 1}}
        rollouts += gym_core.stream(search_dir=[VENV], model=CutOff(), **some)
    assert [(one.environment, one.failure.message) for one in rollouts if one.failure] == []
    assert [one.environment for one in rollouts if min(rewards_of(one)) > 0] == []
    assert len(rollouts) == len(names)


def test_the_listing_and_search_show_the_games_that_can_be_played(gym):
    found = gym("search", "--search-dir", VENV, "textarena", "wordle").stdout
    assert "textarena/Wordle-v0" in found
    assert "textarena/Debate" not in gym("search", "--search-dir", VENV, "debate", status=None).stdout


def test_no_game_evaluates_text(packages):
    files = list(packages.glob("textarena/envs/**/*.py"))
    runs_text = re.compile(rb"(?<![\w.])(eval|exec|compile)\(|subprocess|os\.system|sympify|parse_expr")
    assert len(files) > 100
    assert [file for file in files if runs_text.search(file.read_bytes())] == []


@pytest.mark.parametrize(
    ("game", "options", "message"),
    [
        ("tictactoe", {}, "no game 'tictactoe'. Did you mean TicTacToe-v0"),
        ("Nim-v0-raw", {}, "Use textarena/Nim-v0"),
        ("Debate-v0", {}, "OpenRouter to referee"),
        ("TwentyQuestions-v0", {}, "OpenRouter to referee"),
        ("Bandit-v0", {}, "worst button"),
        ("CharacterConclave-v0", {}, "TextArena raises TypeError"),
        ("Hangman-v0", {}, "nltk.downloader words"),
        ("QuantumTicTacToe-v0", {"num_players": 1}, "not for 1 players"),
        ("Golf-v0", {"num_players": 3}, "more than 2 players"),
        ("Nim-v0", {"args": {"pile": 3}}, "'pile'.*Correct the option args"),
    ],
)
def test_a_game_that_cannot_be_played_is_refused(game, options, message, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-0123456789abcdefghijklmn")
    monkeypatch.setenv("HOME", str(tmp_path))
    with pytest.raises(GymError, match=message):
        play(game, ScriptedModel("[0]"), options)


def test_a_game_must_be_named(gym, saying):
    done = gym("eval", "run", "--search-dir", VENV, "--environment", "textarena", *saying("[0]"), status=None)
    assert (bool(done.returncode), "Name a game" in done.stderr) == (True, True)


@pytest.mark.parametrize(
    ("game", "move", "rewards"),
    [
        ("Countdown-v0", "?", [-1]),  # TextArena's reward is a string.
        ("PegJump-v0", "?", [0]),  # It pays for the board as it starts.
        ("Chess-v0", "[e2e2]", [-1, 0]),  # It raises.
        ("Nim-v0", f"[0 {'9' * 5000}]", [-1, 1]),
        ("Poker-v0", "?", [-1, 0]),  # It asks again forever.
        ("SantoriniBaseFixed-v0", "?", [-1, 0]),
        ("MarketEntryGame-v0", "?", [-1, 0, 0, 0]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_invalid_moves_are_scored_and_do_not_pay(game, move, rewards):
    (rollout,) = play(game, ScriptedModel(*[move] * 70))
    assert (sorted(rewards_of(rollout)), rollout.stop_reason) == (rewards, "completed")


def test_a_game_in_which_every_player_is_put_out_ends():
    class Guessing(Model):
        async def respond(self, request):
            return Response.of(guess(request.input[-1]["content"]))

    (rollout,) = play("Poker-v0", Guessing(), input=[{"seed": 1953350967}])
    assert (rewards_of(rollout), rollout.stop_reason) == ([-1, -1], "completed")
    assert "Every player is out" in rollout.verdict.players["player_0"].details["reason"]


def test_one_player_gives_an_ordinary_rollout_and_the_seed_decides_the_game():
    class Counting(Model):
        async def respond(self, request):
            said = request.input[-1]["content"]
            return Response.of(f"[{said.count('[Player]') + 1}]")

    tasks = [{"seed": seed} for seed in (1, 2, 3)]
    options = {"args": {"max_turns": 30}}
    rollouts = play("GuessTheNumber-v0", Counting(), options, input=tasks, limit=None, num_repeats=2)
    assert {(one.reward, bool(one.players)) for one in rollouts} == {(1, False)}
    assert len({(one.task.seed, one.steps) for one in rollouts}) == 3 < 2 + len({one.steps for one in rollouts})


def test_a_limit_is_the_worst_reward_and_no_win_for_the_other():
    moves = [f"[{cell}]" for cell in range(9)]
    (limited,) = play("TicTacToe-v0", ScriptedModel(*moves), max_steps=2)
    (cut_off,) = play("TicTacToe-v0", ScriptedModel("[0]", {"cut_off": "[1]"}), output="cut")
    (endless,) = play("TicTacToe-v0", ScriptedModel(*moves), {"max_moves": 3}, output="endless")
    assert (rewards_of(limited), limited.stop_reason) == ([-1, 0], "max_steps")
    assert (rewards_of(cut_off), rewards_of(endless)) == ([1, -1], [-1, -1])


@pytest.mark.parametrize("game", ["Sudoku-v0", "GuessTheNumber-v0", "Countdown-v0", "Nim-v0"])
def test_a_reply_that_is_cut_off_scores_as_silence_does(game):
    (silent,) = play(game, ScriptedModel(*[""] * 20))
    (cut_off,) = play(game, ScriptedModel({"cut_off": "[1]"}), output="cut")
    assert (rewards_of(cut_off), cut_off.stop_reason) == (rewards_of(silent), "max_output_tokens")


def test_another_model_can_take_a_seat():
    opponent = ScriptedModel("[3]", "[4]")
    (rollout,) = play("TicTacToe-v0", ScriptedModel("[0]", "[1]", "[2]"), models={"player_1": opponent})
    assert (rollout.reward, rewards_of(rollout), len(opponent.requests)) == (1, [1, -1], 2)


def workers():
    """Return the ids of this process's descendants that run on TextArena's Python."""
    found, parents = [], [os.getpid()]
    while parents:
        for children in Path(f"/proc/{parents.pop()}/task").glob("*/children"):
            parents += (pids := children.read_text().split())
            found += [pid for pid in pids if Path(f"/proc/{pid}/cmdline").read_text().startswith(str(VENV))]
    return found


def test_a_killed_worker_gets_no_key_and_its_game_goes_on_without_sampling_again(monkeypatch):
    monkeypatch.setenv("OPENROUTER_API_KEY", "sk-0123456789abcdefghijklmn")

    class Killing(Model):
        def __init__(self):
            self.calls, self.variables = 0, ""

        async def respond(self, request):
            self.calls += 1
            if self.calls == 3:
                self.variables = Path(f"/proc/{workers()[-1]}/environ").read_text()
                os.kill(int(workers()[-1]), signal.SIGKILL)
            return Response.of(f"[{self.calls - 1}]")

    model = Killing()
    rollouts = play("TicTacToe-v0", model) + play("TicTacToe-v0", model, resume=True)
    assert (rewards_of(rollouts[-1]), rollouts[-1].restarts, model.calls) == ([1, -1], 0, 7)
    assert ("PYTHONHASHSEED" in model.variables, "sk-0123" in model.variables, workers()) == (True, False, [])
