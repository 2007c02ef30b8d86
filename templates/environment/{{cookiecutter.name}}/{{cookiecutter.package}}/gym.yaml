{% set about = {"tools": "Fill a jar with the right number of coins", "single-turn": "Answer a question in one word", "multi-turn": "Guess a number from hints"} -%}
api_version: {{ cookiecutter._api_version }}
environments:
  "{{ cookiecutter.name }}":
{%- if cookiecutter._base %}
    environment: {{ cookiecutter._base | tojson }}
    description: {{ (cookiecutter.description or "Tasks graded by " ~ cookiecutter._base) | tojson }}
{%- else %}
    target: {{ cookiecutter.package }}:{{ cookiecutter.class_name }}
    description: {{ (cookiecutter.description or about[cookiecutter._style]) | tojson }}
    domain: {{ {"tools": "agent", "single-turn": "knowledge", "multi-turn": "games"}[cookiecutter._style] }}
{%- endif %}
    tags: []
    data:
      validation: tasks.jsonl  # An evaluation runs these, unless --split names another.
      example: tasks.jsonl
{%- if cookiecutter._base %}
      # To train on it, add other tasks as  train: train.jsonl
{%- else %}
      train: train.jsonl
{%- endif %}
{% include "graded.yaml.jinja" -%}
