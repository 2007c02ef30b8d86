environments:
  helpdesk:
    target: gym_plugins.environments.helpdesk.environment:Helpdesk
    description: A shop's support desk with tools, a policy and a simulated customer, graded on the final records
    domain: agent
    tags: [tools, state, multi-turn, simulated-user, generated]
    license: Apache-2.0
    cases: cases.jsonl
