environments:
  verifiers:
    target: gym_plugins.hosts.verifiers_envs.environment:Verifiers
    framework: "verifiers>=0.3.1,<0.4.1"
    listing: gym_plugins.hosts.verifiers_envs.listing:installed_environments
    max_steps: 1000
    description: Any environment of the verifiers library, as verifiers/NAME, with its own loop and rewards
    domain: agent
    tags: [verifiers, adapter]
    license: Apache-2.0
