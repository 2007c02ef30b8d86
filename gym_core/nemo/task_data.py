"""The `task_data.py` in which a server of NeMo Gym's declares its task fields.

By NeMo Gym's rules it imports only pydantic and other such files, so it can be run here, without the server's venv.
"""

import builtins
import logging
import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from gym_core.errors import describe, explain
from gym_core.store.rows import fields_of

log = logging.getLogger(__name__)

_NESTED = "verifier_metadata"


class TaskData:
    """The schema of a NeMo Gym server's task fields, which checks rows."""

    def __init__(self, schema: Any, file: Path) -> None:
        self._adapter: TypeAdapter[Any] = TypeAdapter(schema)
        self._file = file
        self._undeclared: set[str] = set()

    @classmethod
    def find(cls, folder: Path, roots: Sequence[Path]) -> "TaskData | None":
        """Return the schema of the server in `folder`, below any root. If its file cannot be run, only warn."""
        if not (file := _locate(folder / "task_data.py", roots)):
            return None
        try:
            return cls(_run(file, roots)["TaskData"], file)
        except Exception as error:
            log.warning("Rows are not checked against %s, which cannot be run here: %s", file, describe(error))
            return None

    def check(self, row: Mapping[str, Any]) -> None:
        """Raise `ValueError` for a flat row that does not fit, and warn once of each field that is not declared."""
        fields = {name: value for name, value in fields_of(row).items() if name != "task_source"}
        nested = fields.pop(_NESTED) if isinstance(fields.get(_NESTED), dict) else {}
        for name in fields.keys() & nested.keys():
            if fields[name] != nested[name]:
                raise ValueError(f"'{name}' has one value at the top level and another in {_NESTED}")
        try:
            task = self._adapter.validate_python(
                {name: one for name, one in (nested | fields).items() if name != _NESTED}
            )
        except ValidationError as error:
            raise ValueError(explain(error)) from None
        if not isinstance(task, BaseModel):
            return
        for name, field in type(task).model_fields.items():
            hints = field.json_schema_extra if isinstance(field.json_schema_extra, dict) else {}
            if hints.get("legacy_location") == _NESTED and name in fields and name not in nested:
                raise ValueError(f"the server looks for '{name}' only in {_NESTED}. Move it there")
        for name in sorted((task.model_extra or {}).keys() - self._undeclared):
            self._undeclared.add(name)
            log.warning("Rows have the field '%s', which %s does not declare.", name, self._file)


def _locate(path: Path, roots: Sequence[Path]) -> Path | None:
    return next((root / path for root in roots if (root / path).is_file()), None)


def _run(file: Path, roots: Sequence[Path]) -> dict[str, Any]:
    """Run a file, and return its names. Any `task_data` that it imports comes from the roots, not the import path."""

    def importer(name: str, *arguments: Any) -> Any:
        other = name.endswith(".task_data") and _locate(Path(name.replace(".", "/") + ".py"), roots)
        return SimpleNamespace(**_run(other, roots)) if other else __import__(name, *arguments)

    names = {"__builtins__": vars(builtins) | {"__import__": importer}}
    return runpy.run_path(str(file), names, f"{file.parent.name}_task_data")
