"""NeMo Gym's directives: `_inherit_from`, `_copy`, `_delete_key`, `${inherit_from:PATH}` and `${copy:PATH}`."""

import re
from collections import defaultdict
from typing import Any

from gym_core.config.trees import MISSING, Tree, merge, walk
from gym_core.errors import GymError, did_you_mean
from gym_core.yamlio import MAX_DEPTH, MAX_VALUES

_AS_VALUE = re.compile(r"\$\{(inherit_from|copy):([^}]*)\}")


def apply_directives(tree: Tree) -> tuple[Tree, dict[str, list[str]]]:
    """Return the tree with its directives applied, and the keys that inherit from each source, which is removed."""
    expansion = _Expansion(tree)
    try:
        expanded: Tree = _pruned(expansion.expand(tree, "", ()))
    except RecursionError:
        raise GymError("The directives nest their copies too deeply. Let fewer of them build on one another.") from None
    for source in expansion.heirs:
        *above, last = source.split(".")
        parent: Any = expanded
        for key in above:
            parent = parent.get(key) if isinstance(parent, dict) else None
        if isinstance(parent, dict):
            parent.pop(last, None)
    return expanded, {source: list(heirs) for source, heirs in expansion.heirs.items()}


class _Expansion:
    """Applies directives. Sources are read from the tree as it was at first, so the order of keys does not matter."""

    def __init__(self, snapshot: Tree) -> None:
        self.heirs: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._snapshot = snapshot
        self._copied = 0

    def expand(self, value: Any, path: str, chain: tuple[str, ...]) -> Any:
        """Return a value with its directives applied. `chain` has the sources being read, to detect a cycle."""
        if isinstance(value, str) and (match := _AS_VALUE.fullmatch(value)):
            return self._source(match[2].strip(), path, chain, inherits=match[1] == "inherit_from")
        if isinstance(value, list):
            return [self.expand(child, f"{path}.{index}", chain) for index, child in enumerate(value)]
        if not isinstance(value, dict):
            return value
        own = dict(value)
        inherited, copied = own.pop("_inherit_from", None), own.pop("_copy", None)
        own = {key: self.expand(child, f"{path}.{key}" if path else str(key), chain) for key, child in own.items()}
        if (named := inherited or copied) is None:
            return own
        source = self._source(named, path, chain, inherits=bool(inherited))
        if own and not isinstance(source, dict) and source != MISSING:
            raise GymError(f"'{path}' builds on '{named}', which is not a mapping.")
        return merge(source, own) if isinstance(source, dict) else source

    def _source(self, source: Any, heir: str, chain: tuple[str, ...], inherits: bool) -> Any:
        if not isinstance(source, str):
            raise GymError(f"The directive in '{heir}' should be a dotted path, such as mcqa_simple_agent.")
        if source in chain or len(chain) >= MAX_DEPTH:
            raise GymError(f"'{heir}' builds on itself, or on over {MAX_DEPTH} others: {' -> '.join(chain[-5:])}.")
        found: Any = self._snapshot
        for key in source.split("."):
            if found == MISSING:
                break
            if not (isinstance(found, dict) and key in found):
                hint = did_you_mean(key, map(str, found)) if isinstance(found, dict) else ""
                advice = hint or " Add the file that defines it to config_paths."
                raise GymError(f"'{heir}' builds on '{source}', which no config defines.{advice}")
            found = found[key]
        self._copied += sum(1 for _ in walk(found))
        if self._copied > MAX_VALUES:
            raise GymError(f"The directives copy more than {MAX_VALUES:,} values, the limit. The last: '{heir}'.")
        if inherits:
            self.heirs[source][heir] = None
        return _pruned(self.expand(found, source, (*chain, source)))


def _pruned(tree: Any) -> Any:
    """Apply `_delete_key`. It comes last, since the keys may come from what a mapping further out inherits."""
    for _, value in walk(tree):
        if isinstance(value, dict) and (unwanted := value.pop("_delete_key", None)):
            for key in unwanted if isinstance(unwanted, list) else str(unwanted).split(","):
                value.pop(str(key).strip(), None)
    return tree
