{{ cookiecutter.name }}_resources_server:
  resources_servers:
    "{{ cookiecutter.name }}":  # This is the name of the server's folder.
      entrypoint: app.py
      domain: other
      verified: false
      description: Count how often a letter occurs in a word

{{ cookiecutter.name }}_simple_agent:
  responses_api_agents:
    simple_agent:
      entrypoint: app.py
      resources_server: {type: resources_servers, name: {{ cookiecutter.name }}_resources_server}
      model_server: {type: responses_api_models, name: policy_model}
      datasets:  # Add one of the type train and one of the type validation, each with a license.
      - name: example
        type: example
        jsonl_fpath: resources_servers/{{ cookiecutter.name }}/data/example.jsonl

{{ cookiecutter.name }}_environment_server:
  environment_servers:
    legacy_agent:
      entrypoint: app.py
      agent_server: {type: responses_api_agents, name: {{ cookiecutter.name }}_simple_agent}
