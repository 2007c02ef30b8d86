"""Plays games with TextArena's own loop and agent, one after another. It runs on TextArena's Python."""

import json
import os
import random
import signal
import sys

import numpy
import openai  # noqa: F401 (each child would import it again)
import textarena


def play(agent, game, players, seed, most_moves):
    random.seed(seed)
    numpy.random.seed(seed)
    env = textarena.make(game)
    env.reset(num_players=players, seed=seed)
    for _ in range(most_moves):
        _, observation = env.get_observation()
        move = agent(observation)
        signal.setitimer(signal.ITIMER_VIRTUAL, 2)
        is_done, _ = env.step(move)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        if is_done:
            rewards, info = env.close()
            return [[rewards[player], info[player]["invalid_move"]] for player in range(players)]
        if len(set(getattr(env.state, "elimination_order", ()))) == players:
            break  # Poker would go on asking players who are all out.
    return None


def main(url, episodes, most_moves):
    """Print each episode's rewards. One that crashes or hangs prints nothing."""
    agent = textarena.agents.OpenAIAgent("m", api_key="none", base_url=url)
    agent("Load the client.")
    for game, players, seed in json.loads(episodes):
        __import__(textarena.envs.registration.ENV_REGISTRY[game].entry_point.partition(":")[0])
        if child := os.fork():  # No game can then leave anything behind for the next.
            os.waitpid(child, 0)
            continue
        try:
            print("RESULT", json.dumps([game, seed, play(agent, game, players, seed, int(most_moves))]), flush=True)
        finally:
            os._exit(0)


if __name__ == "__main__":
    main(*sys.argv[1:])
