resources_servers:
  example_single_tool_call:
    target: gym_plugins.environments.nemo_examples.weather:SingleToolCall
    description: Call a weather tool once
    domain: agent
    tags: [example, tools]
    license: Apache-2.0
    data: weather.jsonl
    cases: weather_cases.jsonl
  example_multi_step:
    target: gym_plugins.environments.nemo_examples.synonyms:MultiStep
    description: Look up several values with one tool and hand them in with another
    domain: agent
    tags: [example, tools]
    license: Apache-2.0
    data: synonyms.jsonl
    cases: synonyms_cases.jsonl
    instances: {resources: example_multi_step_resources_server}
  example_session_state_mgmt:
    target: gym_plugins.environments.nemo_examples.counter:SessionState
    description: Bring a counter to its target through tools that keep state
    domain: agent
    tags: [example, tools, state]
    license: Apache-2.0
    data: counter.jsonl
    cases: counter_cases.jsonl
    instances: {resources: example_session_state_mgmt_resources_server}
