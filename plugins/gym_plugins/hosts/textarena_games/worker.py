"""Plays TextArena's games on its own Python. Many games are open at once, and each has its own random state."""

import contextlib
import copy
import difflib
import random
import re
import signal
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from typing import Any, NoReturn

import textarena
from textarena.agents.basic_agents import STANDARD_GAME_PROMPT
from textarena.envs.registration import ENV_REGISTRY

_MOST_PLAYERS = 15
_STEP_SECONDS = 20
"""The CPU time after which a move is taken to hang. It would hold up every other game in this process."""
_READS_A_MOVE = re.compile(r"validate|parse|from_uci")
"""Matches the names of the functions in which games read and check a move."""
_BEST_REWARD = {"Set": 20}
"""The games whose rewards go above 1 by design."""


class _NeedsModel(Exception):
    """The game has asked for a model on OpenRouter."""


class _Forfeit(Exception):
    """Invalid moves have left the game with no way to go on."""


class _Chance:
    """The state of the global generators of `random` and NumPy, from which all games draw."""

    def __init__(self, seed: int) -> None:
        self._numpy = getattr(sys.modules.get("numpy"), "random", None)
        self._state = random.Random(seed).getstate()
        self._numpy_state = self._numpy and self._numpy.RandomState(seed % 2**32).get_state()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        random.setstate(self._state)
        if self._numpy:
            self._numpy.set_state(self._numpy_state)
        try:
            yield
        finally:
            self._state, self._numpy_state = random.getstate(), self._numpy and self._numpy.get_state()


class _Game:
    """One game in play. Its methods return what the next player sees, or else the outcome."""

    def __init__(self, game: Any, players: int, seed: int) -> None:
        game.reset(num_players=players, seed=seed)
        self._game, self.state = game, game.state
        self._moves, self._invalid_moves = Counter[int](), Counter[int]()
        self._player = 0
        self._is_invalid = False
        set_invalid_move, step = self.state.set_invalid_move, self.state.step

        def note_invalid_move(*arguments: Any, **keywords: Any) -> Any:
            self._is_invalid = True
            return set_invalid_move(*arguments, **keywords)

        def step_unless_all_are_out(*arguments: Any, **keywords: Any) -> Any:
            if not self.state.done and len(set(getattr(self.state, "elimination_order", ()))) == players:
                raise _Forfeit("Every player is out.")  # TextArena would look for the next one forever.
            return step(*arguments, **keywords)

        self.state.set_invalid_move, self.state.step = note_invalid_move, step_unless_all_are_out

    def observe(self) -> dict[str, Any]:
        self._player, observation = self._game.get_observation()
        return {"player": self._player, "observation": observation}

    def step(self, move: str) -> dict[str, Any]:
        self._is_invalid = False
        try:
            is_done, _ = self._game.step(move)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            is_unreadable = any(_READS_A_MOVE.search(frame.name) for frame in frames)
            if not (self._is_invalid or is_unreadable or isinstance(error, _Forfeit)):
                raise
            self._is_invalid = True
            forfeit = f"The game cannot go on after an invalid move. {error}"
        else:
            forfeit = ""
        self._moves[self._player] += 1
        self._invalid_moves[self._player] += self._is_invalid
        if forfeit:
            return self.outcome(None, forfeit)
        return self.outcome(self._game.close()[0] or {}) if is_done else self.observe()

    def outcome(self, rewards: dict[int, Any] | None, reason: str = "") -> dict[str, Any]:
        """Return how the game has gone for each player. `rewards` is None for a game that did not reach its end."""
        players = [
            {
                "reward": rewards and rewards.get(player),
                "moves": self._moves[player],
                "invalid_moves": self._invalid_moves[player],
                "is_out": bool(info["invalid_move"]),
                "reason": str(reason or info.get("reason") or ""),
            }
            for player, info in self.state.game_info.items()
        ]
        return {"finished": rewards is not None, "players": players}


class Worker:
    def __init__(self, game: str, args: dict[str, Any], num_players: int | None) -> None:
        _check_name(game)
        self._name, self._args = game, args
        self._package = ENV_REGISTRY[game].entry_point.split(".")[2]
        self._games: dict[str, tuple[_Game, _Chance]] = {}
        self._template: Any = None
        if self._package == "Bandit":
            sys.exit(f"{game} cannot be played: TextArena rewards the regret, so the worst button earns the most.")
        textarena.agents.OpenRouterAgent = _refuse_model
        sys.set_int_max_str_digits(0)  # A very long number in a move is then merely out of range.
        signal.signal(signal.SIGVTALRM, _time_out)
        try:
            self._make_template()
            self._players = self._count_players(num_players)
            self.start("trial", 0)
            self.step("trial", "?")
            self.end("trial")
        except Exception as error:
            sys.exit(f"{game} cannot be played. {_explain(error)}")

    def describe(self) -> dict[str, Any]:
        return {"players": self._players, "prompt": STANDARD_GAME_PROMPT, "best": _BEST_REWARD.get(self._package, 1)}

    def start(self, key: str, seed: int) -> dict[str, Any]:
        chance = _Chance(seed)
        with chance.in_use():
            game = _Game(self._make(), self._players, seed)
            self._games[key] = game, chance
            return game.observe()

    def step(self, key: str, move: str) -> dict[str, Any]:
        game, chance = self._games[key]
        signal.setitimer(signal.ITIMER_VIRTUAL, _STEP_SECONDS)
        try:
            with chance.in_use():
                return game.step(move)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def stop(self, key: str, reason: str) -> dict[str, Any]:
        return self._games[key][0].outcome(None, reason)

    def end(self, key: str) -> None:
        self._games.pop(key, None)

    def _make(self) -> Any:
        if self._template is not None:
            return copy.deepcopy(self._template)
        # Games change the lists that the registry gives them.
        return textarena.make(self._name, **copy.deepcopy(ENV_REGISTRY[self._name].kwargs | self._args))

    def _make_template(self) -> None:
        """Keep a game to copy, unless making one draws random numbers. A word game tags a dictionary to be made."""
        before = random.getstate()
        game = self._make()
        if random.getstate() == before:
            self._template = game

    def _count_players(self, wanted: int | None) -> int:
        """Return the number that the user or the game names, or else the smallest for which the game is made."""
        game = self._make()
        if wanted and wanted > 2 and self._package in ("Briscola", "Golf"):
            sys.exit(f"{self._name} crashes at its end with more than 2 players. Leave out num_players.")
        named = wanted or getattr(game, "default_num_players", None)
        problem = ""
        for count in [named] if named else range(1, _MOST_PLAYERS + 1):
            if count > 1:
                game = self._make()  # Some games can be reset only once.
            try:
                game.reset(num_players=count, seed=0)
            except (AssertionError, ValueError) as error:
                problem = str(error)
                continue
            if game.state.num_players == count and (count > 1 or isinstance(game.state, textarena.SinglePlayerState)):
                return count
        if wanted:
            sys.exit(
                f"{self._name} is not for {wanted} players. Change num_players, or leave it out. {problem}".strip()
            )
        raise ValueError(problem)


def _check_name(game: str) -> None:
    if game not in ENV_REGISTRY:
        plain = {name.lower(): name for name in ENV_REGISTRY if not name.endswith(("-raw", "-train"))}
        near = [plain[name] for name in difflib.get_close_matches(game.lower(), plain)]
        hint = f"Did you mean {' or '.join(near)}?" if near else "To see its games, run: gym search textarena"
        sys.exit(f"TextArena has no game '{game}'. {hint}")
    if game.endswith("-raw"):
        sys.exit(f"The observations of {game} are not text. Use textarena/{game.removesuffix('-raw')}.")


def _explain(error: Exception) -> str:
    """Return why a trial game has raised, with the fix if there is one."""
    if isinstance(error, _NeedsModel):
        return "It asks models on OpenRouter to referee, and those calls would bypass the run."
    if isinstance(error, LookupError) and "nltk" in str(error):
        return f"It needs NLTK's data. Run: {sys.executable} -m nltk.downloader words averaged_perceptron_tagger_eng"
    if isinstance(error, SyntaxError) and sys.version_info < (3, 12):
        return f"Its code is not valid on this Python ({error}). Install TextArena on Python 3.12 or newer."
    missing = error.__context__
    if isinstance(missing, ModuleNotFoundError) and not str(missing.name).startswith("textarena"):
        return f"It needs the module {missing.name}. Run: {sys.executable} -m pip install {missing.name}"
    if isinstance(error, TypeError) and "__init__() got an unexpected keyword" in str(error):
        return f"{error}. Correct the option args."
    return f"TextArena raises {type(error).__name__}: {error}"


def _refuse_model(*arguments: Any, **keywords: Any) -> NoReturn:
    raise _NeedsModel


def _time_out(*arguments: Any) -> NoReturn:
    raise TimeoutError(f"The game has worked on one move for {_STEP_SECONDS} seconds.")
