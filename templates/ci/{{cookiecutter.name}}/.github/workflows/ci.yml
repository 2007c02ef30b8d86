name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      # gym-core is installed from a place that you name, since a package index may not have it, or may have another
      # project of that name. Pull requests from forks may get no variables: for those, write the value here.
      - name: Install gym-core
        env:
          GYM_CORE: {% raw %}${{ vars.GYM_CORE }}{% endraw %}
        run: |
          python -m pip install "${GYM_CORE:?Set this repository variable to the git+URL or the wheel of gym-core.}"
{%- if cookiecutter._base %}
      # Add what the grader of {{ cookiecutter._base }} needs, if anything: its plugin, an extra of gym-core or a sandbox.
      # The audit of a judged grader also needs --judge-url.
{%- endif %}
      - name: Install the plugin
        run: python -m pip install --editable . ruff
      - name: Lint
        run: |
          ruff check .
          ruff format --check .
      - name: Test
        run: gym env test {{ cookiecutter.name }} --search-dir .
{%- if cookiecutter._style not in ("agent", "model", "reward") %}
      - name: Audit
        run: gym env audit {{ cookiecutter.name }} --search-dir .
{%- endif %}
