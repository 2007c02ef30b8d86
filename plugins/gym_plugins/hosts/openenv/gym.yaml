environments:
  openenv:
    target: gym_plugins.hosts.openenv.environment:OpenEnv
    needs: [an OpenEnv server]
    description: Any OpenEnv server, played over its WebSocket and scored with its own rewards
    domain: agent
    tags: [tools, multi-turn, openenv, adapter]
    license: Apache-2.0
