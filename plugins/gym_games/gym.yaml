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
  kuhn_poker:
    target: gym_games.kuhn_poker:KuhnPoker
    description: One hand of three-card poker between two players, each with a private card
    domain: games
    tags: [multi-turn, multiplayer, generated, game]
    license: Apache-2.0
    reward: {range: [-2, 2]}
    cases: kuhn_poker_cases.jsonl
model_types:
  kuhn_equilibrium:
    target: gym_games.kuhn_equilibrium:KuhnEquilibrium
    description: A script that plays either side of kuhn_poker at a Nash equilibrium
