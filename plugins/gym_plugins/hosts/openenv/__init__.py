"""The environment `openenv`: an OpenEnv server, played over its WebSocket."""
