"""The options of a component that works outside a run, from `env.yaml` and overrides."""

from collections.abc import Collection, Sequence
from pathlib import Path

from gym_core.config.compose import find_env_file, read_config
from gym_core.config.trees import Tree, merge, parse_overrides, resolve, variables_in


def configured(known: Collection[str], roots: Sequence[Path], overrides: Sequence[str] = ()) -> Tree:
    """Return the options in the overrides, and the `known` keys of `env.yaml`.

    No other key is resolved, so one that refers to an unset variable causes no error.
    """
    env_file = find_env_file(roots)
    tree, typed = read_config(env_file) if env_file else {}, set[str]()
    for layer in parse_overrides(overrides):
        tree = merge(tree, layer)
        typed |= layer.keys()
    needed: Tree = {}
    while more := ({*known, *typed, *variables_in(needed)} & tree.keys()) - needed.keys():
        needed |= {key: tree[key] for key in more}
    wanted = {*known, *(typed - variables_in(needed))}
    return {key: value for key, value in resolve(needed).items() if key in wanted and value is not None}
