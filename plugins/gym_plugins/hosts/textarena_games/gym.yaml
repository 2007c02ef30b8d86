environments:
  textarena:
    target: gym_plugins.hosts.textarena_games.environment:TextArena
    framework: "textarena>=0.7.4,<0.7.5"
    listing: gym_plugins.hosts.textarena_games.listing:games
    agent: textarena_player
    max_steps: 1000000
    description: The games of TextArena, for one player or several, selected as textarena/GAME
    domain: games
    tags: [games, multi-turn, multiplayer, textarena, adapter]
    reward: {range: [-1, 1]}
    license: MIT

agents:
  textarena_player:
    target: gym_plugins.hosts.textarena_games.agent:Player
    description: Asks for each move of a TextArena game with only the current observation, as TextArena's agents do
