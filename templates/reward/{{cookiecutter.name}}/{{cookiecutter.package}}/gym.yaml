api_version: {{ cookiecutter._api_version }}
rewards:
  "{{ cookiecutter.name }}":
    target: {{ cookiecutter.package }}:{{ cookiecutter.class_name }}
    description: {{ (cookiecutter.description or "A cost for a final answer that repeats itself") | tojson }}
    tags: []
    license: {{ cookiecutter.license | tojson }}  # Before you share it, name a licence such as MIT.
