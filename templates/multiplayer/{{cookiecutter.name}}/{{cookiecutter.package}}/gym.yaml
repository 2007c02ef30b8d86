api_version: {{ cookiecutter._api_version }}
environments:
  "{{ cookiecutter.name }}":
    target: {{ cookiecutter.package }}:{{ cookiecutter.class_name }}
    description: {{ (cookiecutter.description or "One player hints at a prize and may bluff, and the other seeks it") | tojson }}
    domain: games
    tags: []
    data:
      validation: tasks.jsonl  # An evaluation runs these, unless --split names another.
      example: tasks.jsonl
      train: train.jsonl
{% include "graded.yaml.jinja" -%}
model_types:
  "{{ cookiecutter.name }}_opponent":
    target: {{ cookiecutter.package }}:{{ cookiecutter.class_name }}Opponent
    description: A fixed script for either player of {{ cookiecutter.name }}, which never bluffs and trusts every hint
    license: {{ cookiecutter.license | tojson }}
