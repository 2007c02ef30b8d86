"""`${a.b}`, `${oc.env:NAME,default}` and `???`, as OmegaConf reads them."""

import re
from typing import Any

from gym_core.config.keys import JUDGE_KEYS, POLICY_KEYS, SAMPLING, TWINS
from gym_core.config.settings import Settings
from gym_core.config.trees import MISSING, Tree, from_omegaconf, walk
from gym_core.errors import GymError
from gym_core.masking import is_secret
from gym_core.nemo.blocks import is_block

_REFERENCE = re.compile(r"\$\{\s*(?:oc\.select:)?(\.*)([\w-][\w.\[\]-]*)")
_MOST_READ = 100_000
_CHARACTERS_PER_VALUE = 1000


def variables_in(tree: Tree) -> set[str]:
    """The top-level keys that an interpolation refers to."""
    return {target.partition(".")[0] for path, value in walk(tree) for target in _targets(path, value)}


def resolve(tree: Tree) -> Tree:
    """A free variable that cannot be resolved, and that nothing uses, is left as it is written."""
    texts = [(path, value) for path, value in walk(tree) if isinstance(value, str)]
    if missing := [path for path, text in texts if text == MISSING]:
        raise GymError(f"These settings are still ???: {', '.join(missing)}. Give each one, as in +{missing[0]}=VALUE.")
    if not any("${" in text for _, text in texts):
        return tree
    _check_size(tree)
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    # A model block names all three policy keys, though here each is optional.
    implied: Tree = {key: None for key in POLICY_KEYS if key not in tree and any(map(is_block, tree.values()))}
    if tree.get("judge_url"):  # That judge takes the place of the block that names these.
        implied |= {key: None for key in JUDGE_KEYS if key not in tree}
    implied |= {TWINS[key]: f"${{{key}}}" for key in tree if key in TWINS}
    implied |= {key: f"${{oc.select:responses_create_params.{key},null}}" for key in SAMPLING}
    resolved: Tree = {}
    try:
        config = OmegaConf.create(tree | implied)
    except OmegaConfBaseException as error:
        raise _unresolved(error) from None
    for key, written in tree.items():
        try:
            value = config[key]
            resolved[key] = OmegaConf.to_container(value, resolve=True) if OmegaConf.is_config(value) else value
        except OmegaConfBaseException as error:
            if is_block(written) or key in Settings.model_fields or key in TWINS:
                raise _unresolved(error) from None
            resolved[key] = written
    return resolved


def resolve_whole(tree: Tree) -> Tree:
    """For a tree that is not the settings of a run: every interpolation must resolve, and no key is implied."""
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    _check_size(tree)
    try:
        return from_omegaconf(OmegaConf.create(tree), resolve=True)
    except OmegaConfBaseException as error:
        raise _unresolved(error) from None


def _targets(path: str, value: Any) -> list[str]:
    """The dotted paths that the value at `path` refers to."""
    return [
        ".".join([*path.split(".")[: -len(dots)], name.replace("[", ".").replace("]", "")])
        for dots, name in (_REFERENCE.findall(value) if isinstance(value, str) else ())
    ]


def _check_size(tree: Tree) -> None:
    """OmegaConf works a value out again for each reference to it, so ten short lines could keep it busy for days."""
    values, sizes = dict(walk(tree)), dict[str, int]()

    def size(path: str) -> int:
        if path not in sizes:
            sizes[path] = 1  # OmegaConf reports a circle.
            value = values.get(path)
            keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
            own = 1 + len(value) // _CHARACTERS_PER_VALUE if isinstance(value, str) else 1
            sizes[path] = own + sum(map(size, [*(f"{path}.{key}" for key in keys), *_targets(path, value)]))
        return sizes[path]

    read = 0
    for path, value in values.items():
        try:
            read += sum(map(size, _targets(path, value)))
        except RecursionError:
            raise GymError(f"Cannot resolve '{path}': it starts too long a chain of interpolations.") from None
        if read > _MOST_READ:
            raise GymError(f"The interpolations read more than {_MOST_READ:,} values, the limit. The last: '{path}'.")


def _unresolved(error: Any) -> GymError:
    reason = str(error).splitlines()[0]
    absent = re.fullmatch(r"Interpolation key '([a-z][a-z0-9]*(_[a-z0-9]+)+)' not found", reason)
    if absent:  # In snake case, so it is a name and no part of a secret.
        reason = f"'{absent[1]}' is not set. Give +{absent[1]}=VALUE, or put it in env.yaml."
    elif any(map(is_secret, str(error.full_key).split("."))) and "Environment variable" not in reason:
        reason = "what follows its ${ is no setting. Write a literal ${ as \\${."  # The reason quotes a part.
    return GymError(f"Cannot resolve '{error.full_key}': {reason}")
