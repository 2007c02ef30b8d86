environments:
  blackjack:
    target: gym_games.blackjack:Blackjack
    description: One seeded hand of blackjack, played by hit and stand
    domain: games
    tags: [multi-turn, generated, game]
    license: Apache-2.0
    reward: {range: [-1, 1]}
    cases: blackjack_cases.jsonl
  wordle:
    target: gym_games.wordle:Wordle
    description: Find a five-letter word in six guesses, from hints about each letter
    domain: games
    tags: [multi-turn, generated, game]
    license: Apache-2.0
    reward: {range: [0, 1]}
    cases: wordle_cases.jsonl
