"""Multi-turn games: a reset/step base for your own, a bridge to Gymnasium, `blackjack`, `wordle`, `kuhn_poker`."""

from gym_games.game import Game, Step
from gym_games.gymnasium_game import GymnasiumGame
from gym_games.moves import InvalidMove, read_move

__all__ = ["Game", "GymnasiumGame", "InvalidMove", "Step", "read_move"]
