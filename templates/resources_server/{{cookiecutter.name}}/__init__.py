"""The resources server {{ cookiecutter.name }}."""
