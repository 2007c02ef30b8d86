environments:
  structured_outputs:
    target: gym_plugins.environments.structured_outputs.environment:StructuredOutputs
    description: Write JSON, YAML, XML, TOML or CSV that fits a JSON Schema
    domain: instruction_following
    tags: [single-turn, format, json-schema]
    license: Apache-2.0
    data: tasks.jsonl
    cases: cases.jsonl

resources_servers:
  structured_outputs:
    target: gym_plugins.environments.structured_outputs.preset:Preset
    description: Text or a tool call that fits a JSON Schema, with NeMo Gym's rows and rewards
    domain: instruction_following
    tags: [single-turn, format, json-schema]
    license: Apache-2.0
    agent: single_turn
    data: preset_tasks.jsonl
    cases: preset_cases.jsonl
    instances: {resources: structured_outputs, agent: structured_outputs_simple_agent, relay: structured_outputs_environment_server}
    flavors:  # NeMo Gym's configs, which differ only in their data.
      structured_outputs_json:
      structured_outputs_json_yaml_xml_v1:
      structured_outputs_v3:
        instances: {resources: structured_outputs, agent: structured_outputs_v3_simple_agent, relay: structured_outputs_v3_environment_server}
      structured_outputs_v4:
        instances: {resources: structured_outputs, agent: structured_outputs_v4_simple_agent, relay: structured_outputs_v4_simple_environment_server}
