"""The parts of the package `bfcl-eval` that the benchmark uses. They are read here, and run only in a sandbox."""

import importlib.metadata
import importlib.util
import io
import json
import marshal
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gym_core import read_rows

REQUIREMENT = "bfcl-eval==2026.3.23"
"""`simulators.py` relies on how this version evaluates a call. Read a new version's code before allowing it."""

SIMULATORS = {
    "GorillaFileSystem": "gorilla_file_system",
    "MathAPI": "math_api",
    "MessageAPI": "message_api",
    "TicketAPI": "ticket_api",
    "TradingBot": "trading_bot",
    "TravelAPI": "travel_booking",
    "TwitterAPI": "posting_api",
    "VehicleControlAPI": "vehicle_control",
}
"""For each simulator's class, the name of its module and of the file that describes its functions."""

_CHECKER = "bfcl_eval/eval_checker/multi_turn_eval"
_LANGUAGE_NOTE = " Note that the provided function is in Python 3 syntax."
_RESPONSE_NOTE = " The response field has the following schema: "
_FLOAT_NOTE = " This is a float type value."
"""These three are the words that BFCL's harness (Apache-2.0) adds to descriptions."""
_JSON_TYPES = {"dict": "object", "float": "number"}


class Package:
    def __init__(self, python: Path) -> None:
        """Read the package from the virtual environment of this interpreter."""
        root = next(python.parents[1].glob("lib/*/site-packages"))
        documents = root / "bfcl_eval/data/multi_turn_func_doc"
        self.functions = {name: list(read_rows(documents / f"{stem}.json")) for name, stem in SIMULATORS.items()}
        """The descriptions of each simulator's functions, in BFCL's form."""
        modules = [f"{_CHECKER}/func_source_code/{stem}" for stem in (*SIMULATORS.values(), "long_context")]
        modules += [f"{_CHECKER}/multi_turn_checker", f"{_CHECKER}/multi_turn_utils"]
        modules += ["bfcl_eval/constants/executable_backend_config"]
        modules += {f"{folder}/__init__" for one in modules for folder in Path(one).parents[:-1]}
        self._code = _archive(root, sorted(root / f"{module}.py" for module in modules))
        mpmath = Path(str(importlib.metadata.distribution("mpmath").locate_file("mpmath")))
        self._mpmath = _archive(mpmath.parent, (one for one in mpmath.rglob("*.py") if one.parent.name != "tests"))

    def archives(self, simulators: Iterable[str]) -> list[bytes]:
        """Return zip files with all that these simulators and the checker import, so any image with Python will do."""
        return [self._code, self._mpmath] if "MathAPI" in simulators else [self._code]


def _archive(root: Path, files: Iterable[Path]) -> bytes:
    """Return a zip file of modules with their bytecode. Another version of Python ignores that, and uses the source."""
    header = importlib.util.MAGIC_NUMBER + (1).to_bytes(4, "little") + bytes(8)  # PEP 552: an unchecked hash.
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for file in files:
            name, source = file.relative_to(root).as_posix(), file.read_bytes()
            archive.writestr(name, source)
            archive.writestr(f"{name}c", header + marshal.dumps(compile(source, name, "exec")))
    return data.getvalue()


def as_tool(function: dict[str, Any], is_held_back: bool = False) -> dict[str, Any]:
    """Convert a function as BFCL does. Its result's schema goes where BFCL puts it for APIs with no field for it."""
    note = "" if is_held_back else _LANGUAGE_NOTE
    return {
        "type": "function",
        "name": function["name"],
        "description": function["description"] + note + _RESPONSE_NOTE + json.dumps(function["response"]),
        "parameters": _json_schema(function["parameters"]),
        "strict": False,  # Strict mode would force the model to give every optional argument.
    }


def _json_schema(schema: dict[str, Any], is_item: bool = False) -> dict[str, Any]:
    standard = schema | {"type": _JSON_TYPES.get(schema["type"], schema["type"])}
    if schema["type"] == "float" and not is_item:
        standard |= {"description": schema["description"] + _FLOAT_NOTE, "format": "float"}
    if "properties" in schema:
        standard["properties"] = {name: _json_schema(one) for name, one in schema["properties"].items()}
    if "items" in schema:
        standard["items"] = _json_schema(schema["items"], is_item=True)
    return standard
