"""The tests of {{ cookiecutter.name }}."""
