"""The environment `textarena`: the games of TextArena, with a player for each seat."""
