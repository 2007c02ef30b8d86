"""Run this program to rewrite the `gym.yaml` beside it from the installed reasoning-gym."""

from importlib.metadata import version
from pathlib import Path

from reasoning_gym.factory import DATASETS  # type: ignore[import-untyped]

from gym_plugins.environments.reasoning.entries import UNLISTED

MANIFEST = Path(__file__).with_name("gym.yaml")

_CATEGORIES = {
    "algebra": ("math", "algebra problems"),
    "algorithmic": ("logic", "exercises in following an algorithm"),
    "arc": ("logic", "grid puzzles with a rule to discover"),
    "arithmetic": ("math", "arithmetic problems"),
    "code": ("coding", "exercises in tracing a program"),
    "cognition": ("logic", "pattern and perception puzzles"),
    "games": ("games", "puzzles and games"),
    "geometry": ("math", "geometry problems"),
    "graphs": ("logic", "graph problems"),
    "induction": ("logic", "exercises in inferring a rule"),
    "logic": ("logic", "logic puzzles"),
    "probability": ("math", "probability problems"),
}
_TEMPLATE = """\
# Written by write_manifest.py from reasoning-gym {version}. Edit that script, not this file.
resources_servers:
  reasoning_gym:
    target: gym_plugins.environments.reasoning.preset:LibraryScore
    description: Rows of the reasoning-gym library, with its own scores and partial credit, by NeMo Gym's rules
    domain: knowledge
    tags: [single-turn, reasoning]
    license: Apache-2.0
    extra: reasoning
    data: preset_tasks.jsonl
    cases: preset_cases.jsonl
environments:
  reasoning_gym:
    target: gym_plugins.environments.reasoning.environment:ReasoningGym
    description: Seeded puzzles from the generators of the reasoning-gym library, in turn
    domain: logic
    tags: [single-turn, reasoning, generated]
    license: Apache-2.0
    extra: reasoning
    cases: cases.jsonl
    flavors:
"""
_FLAVOR = """\
      {name}:
        description: Generated {kind} ({words})
        domain: {domain}
        tags: [single-turn, reasoning, generated, {category}]
        options: {{generator: {name}}}
"""


def manifest() -> str:
    text = _TEMPLATE.format(version=version("reasoning-gym"))
    for name, (dataset, _) in sorted(DATASETS.items()):
        if name not in ("composite", *UNLISTED):  # `composite` only mixes the other generators.
            category = dataset.__module__.split(".")[1]
            domain, kind = _CATEGORIES[category]
            text += _FLAVOR.format(name=name, kind=kind, words=name.replace("_", " "), domain=domain, category=category)
    return text


if __name__ == "__main__":
    MANIFEST.write_text(manifest())
