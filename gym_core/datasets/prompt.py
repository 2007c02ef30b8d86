"""Prompt configs: templates that turn a row's fields into its messages."""

import re
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gym_core.errors import GymError, did_you_mean
from gym_core.schema.items import Item
from gym_core.yamlio import read_yaml

_BRACES = "Write a literal brace twice, as in \\boxed{{}}."
_LATEX_ESCAPE = re.compile(r"[\a\b\f\v]|\t(?=ext\w*\{|imes\b)")


class Prompt:
    """`user` and, optionally, `system`: Python format strings over a row's top-level fields."""

    def __init__(self, source: Path | Mapping[str, Any]) -> None:
        self.path = source if isinstance(source, Path) else None
        self.name = f"The prompt {source}" if isinstance(source, Path) else "The prompt"
        templates = read_yaml(source) if isinstance(source, Path) else source
        for key in templates:
            if key not in ("system", "user"):
                hint = did_you_mean(str(key), ("system", "user")) or " It takes 'user' and 'system'."
                raise GymError(f"{self.name} has the unknown key '{key}'.{hint}")
        self.templates = {role: templates[role] for role in ("system", "user") if templates.get(role) is not None}
        if "user" not in self.templates:
            raise GymError(f"{self.name} needs a 'user' template, such as: user: \"{{question}}\"")
        self.fields = [name for role, template in self.templates.items() for name in self._fields_of(role, template)]

    def render(self, row: Mapping[str, Any]) -> list[Item]:
        """Raises `ValueError` if the row does not fit."""
        for name in self.fields:
            if row.get(name) is None:
                hint = did_you_mean(name, row.keys() - {name}) or f" {_BRACES}"
                raise ValueError(f"the prompt uses {{{name}}}, and the row has no value for it.{hint}")
        try:
            return [{"role": role, "content": text.format_map(row)} for role, text in self.templates.items()]
        except (LookupError, AttributeError, TypeError, ValueError) as error:
            raise ValueError(f"the prompt does not fit this row ({error!r})") from None

    def _fields_of(self, role: str, template: Any) -> list[str]:
        if not isinstance(template, str):
            raise GymError(f"{self.name}: '{role}' should be text. Put it in quotes.")
        if slip := _LATEX_ESCAPE.search(template):
            raise GymError(
                f"{self.name}: '{role}' has the control character {slip[0]!r}, which is how \\boxed or \\frac reads "
                "inside double quotes. Write the backslash twice, or use single quotes."
            )
        try:
            fields = [field for _, field, _, _ in string.Formatter().parse(template) if field is not None]
        except ValueError as error:
            raise GymError(f"{self.name}: '{role}' is no format string ({error}). {_BRACES}") from None
        names = [re.split(r"[.\[]", field)[0] for field in fields]
        if any(not name or name.isdigit() for name in names):
            raise GymError(f"{self.name}: '{role}' has braces with no field's name in them. {_BRACES}")
        return names
