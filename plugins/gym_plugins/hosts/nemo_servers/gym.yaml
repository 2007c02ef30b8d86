environments:
  nemo_gym_server:
    target: gym_plugins.hosts.nemo_servers.server:NemoGymServer
    needs: [a server of NeMo Gym's]
    description: A resources server or an agent written for NeMo Gym, run unmodified in a venv of its own
    domain: other
    tags: [nemo-gym, compatibility]
    license: Apache-2.0

agents:
  gymnasium:
    target: gym_plugins.hosts.nemo_servers.agent:WholeTurns
    description: Hands each whole turn to the environment, tool calls included, for servers with /reset and /step
    aliases: [gymnasium_agent]
    license: Apache-2.0
