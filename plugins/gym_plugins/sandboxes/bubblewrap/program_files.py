"""Working out which of the host's files a user's command needs in order to run in a sandbox.

A program's own folder often holds keys, tasks and results too. So it is never shown as a whole: scripts are read, and
only the programs that they name and the modules that they import are shown.
"""

import ast
import contextlib
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path

from gym_plugins.sandboxes.bubblewrap import view

_JAVASCRIPT = (".js", ".mjs", ".cjs", ".ts", ".mts")
_SCRIPTS = (".py", ".sh", ".bash", *_JAVASCRIPT)
_PACKAGE_FILES = (".py", ".pyi", ".pyc", ".so", ".typed", ".txt", ".md", ".j2", ".jinja", ".jinja2")
_PRIVATE = re.compile(r"\.env(\..*)?|\.netrc|(env|gym)\.yaml|task\.toml|.*\.(jsonl|parquet)(\.gz)?")
_NEMO_GYM_DATA = ("benchmarks", "environments", "resources_servers")
_PYTHON = re.compile(r"(python|pypy)[\d.]*t?")
_PATH_FUNCTIONS = {"Path", "open", "join", "joinpath", "with_name", "listdir", "scandir", "walk", "isdir", "exists"}
_SHELLS = ("sh", "bash", "dash", "zsh")
_LONGEST_SCRIPT = 1 << 20
# It imports only what is built in, so no file in the working directory runs. Setuptools keeps the folders of its
# editable installs in a MAPPING.
_DESCRIBE_PYTHON = """import sys
editable = [getattr(module, "MAPPING", {}) for name, module in sys.modules.items() if name.startswith("__editable__")]
site = sys.modules["site"]
print((sys.executable, sys.prefix, sys.base_prefix, site.ENABLE_USER_SITE and site.USER_SITE,
    sys.path[1:] + [place + "/.." for mapping in editable for place in mapping.values()]))
"""


def is_private(path: Path) -> bool:
    """Return True for a file that by its name holds keys, tasks or rollouts."""
    return bool(_PRIVATE.fullmatch(path.name))


def holds_private_folders(path: Path) -> bool:
    """Return True for the working directory, the home folder, and the folders above them."""
    return any(one.resolve().is_relative_to(path.resolve()) for one in (Path.cwd(), Path.home()))


def in_every_sandbox(path: Path) -> bool:
    return any(map(path.is_relative_to, (*view.SYSTEM, "/dev", "/proc"))) or path == Path("/tmp")


@dataclass(frozen=True)
class _Python:
    executable: Path
    sources: tuple[Path, ...]
    """The folders on this Python's import path that are not mounted whole, such as those of editable installs."""


class ProgramFiles:
    """The host's files that one command needs. The constructor reads its scripts and runs each Python they name."""

    def __init__(self, command: Sequence[str], folder: Path, variables: Mapping[str, str]) -> None:
        """Relative paths in the command start from `folder`. `variables` are the program's, with its `PATH`."""
        self.paths: set[Path] = set()
        """The programs, modules and packages that the sandbox must mount."""
        self.programs: dict[str, Path] = {}
        """For each word that names a program, its file. For pyenv's shim, that is the Python that it starts."""
        self.data: list[Path] = []
        """The files and folders that the command names as arguments, and that are not programs."""
        self.names: set[str] = set()
        """The last path component of each string in the command's scripts, since any may be a file that it opens."""
        self.mentioned: set[Path] = set()
        """The data files and folders that exist, and that its scripts or its variables name."""
        self.user_sites: list[str] = []
        self._folder, self._variables = folder, variables
        self._read: set[Path] = set()
        self._pythons: dict[Path, _Python] = {}
        self._plugins: set[Path] = set()
        self._add_words(command, None)
        for value in (value for name, value in variables.items() if name not in ("HOME", "PATH")):
            self._mention(value, folder)

    def unused_parts_of_plugins(self, listed: Sequence[Path]) -> list[Path]:
        """Return what must be hidden among the installed packages. The user has `listed` these paths to be shown."""
        used = {one.resolve() for one in (*self.paths, *listed)}
        plugins = sorted({one.resolve() for one in self._plugins})
        return [one for plugin in plugins for one in _unused(plugin, used)]

    def _add_words(self, words: Sequence[str], script: Path | None) -> None:
        """Add what a command names, or else the shell `script` that these words come from."""
        python, is_shell = None, False
        for before, word in zip(("", *words), words, strict=False):
            self.names.add(word.rpartition("/")[2])
            if python and before == "-m":
                for name in (word, f"{word}.__main__"):
                    self._add_module(name, (self._folder, *python.sources), python)
            elif python and before == "-c":
                self._add_python_source(word, self._folder, python)
            elif is_shell and re.fullmatch(r"-[a-z]*c", before):
                self._add_words(_shell_words(word), self._folder / "-c")
            elif program := self._find(word):
                is_shell = program.name in _SHELLS
                self.programs[word] = self._add_program(program, python)
                python = self._pythons.get(program, python)
                if program.name == "npx":  # It prefers a package that is installed here.
                    self._add_node_packages(self._folder)
            elif path := self._named_path(word, script):
                is_script = path.suffix in _SCRIPTS or before.rpartition("/")[2] in (*_SHELLS, "source", ".")
                if is_script and path.is_file() and not is_private(path):
                    self._add_program(path, python)
                elif not script and not in_every_sandbox(path):
                    self.data.append(path)

    def _mention(self, text: str, beside: Path) -> None:
        """Note what a string names, as a path from the starting folder or from the folder of its script."""
        if not re.fullmatch(r"[\w./ +@-]{1,255}", text) or not text.strip("./ "):
            return
        for path in {_absolute(self._folder / text), _absolute(beside / text)}:
            is_data = os.path.isfile(path) or (os.path.isdir(path) and path.is_relative_to(self._folder))  # noqa: PTH112, PTH113
            if is_data and not (in_every_sandbox(path) or holds_private_folders(path)):
                self.mentioned.add(path)

    def _find(self, word: str) -> Path | None:
        with contextlib.suppress(ValueError):  # A null byte.
            found = shutil.which(self._folder / word if "/" in word else word, path=self._variables.get("PATH"))
            # On some file systems every file is executable.
            if found and not is_private(Path(found)) and _head(Path(found)).startswith((b"#!", b"\x7fELF")):
                return _absolute(found)
        return None

    def _named_path(self, word: str, script: Path | None) -> Path | None:
        places = [self._folder / word]
        if "=" in word.rstrip("="):  # As in --config=agent.yaml.
            places.append(self._folder / word.partition("=")[2])
        if script:  # As in "$(dirname "$0")/agent.py".
            places.append(script.parent / re.sub(r"^(.*[)}]|\$\w+)?/", "", word))
        return next((_absolute(one) for one in places if word and os.path.exists(one)), None)  # noqa: PTH110

    def _add_program(self, path: Path, python: _Python | None) -> Path:
        """Add an executable or a script, which `python` runs if it is Python. Return the file to start."""
        if _PYTHON.fullmatch(path.name):
            return self._add_python(path).executable
        real = path.resolve()
        self.paths |= {path, real}
        if real in self._read or in_every_sandbox(real):
            return path
        self._read.add(real)
        if (real.parent.parent / "pyvenv.cfg").is_file():
            python = self._add_python(real.with_name("python"))
        head, interpreter = _head(real), ""
        if head.startswith(b"#!"):
            line = _shell_words(head[2:].partition(b"\n")[0].decode(errors="replace"))
            for word in line:
                if program := self._find(word):
                    self.programs[word] = self._add_program(program, None)
                    python, interpreter = python or self._pythons.get(program), program.name
        if head.startswith(b"\x7fELF"):
            self.paths.update(_libraries(real))
        if "node_modules" in real.parts:
            self.paths.add(Path(*real.parts[: real.parts.index("node_modules") + 1]))
        elif real.suffix in _JAVASCRIPT or interpreter == "node":
            self._add_javascript(real)
        elif real.suffix == ".py" or _PYTHON.fullmatch(interpreter):
            self._add_python_source(_text(real), real.parent, python)
        elif not head.startswith(b"\x7fELF"):
            self._add_words(_shell_words(_text(real)), real)
        return path

    def _add_node_packages(self, folder: Path) -> None:
        for name in ("package.json", "node_modules"):
            for parent in (folder, *folder.parents):
                if (parent / name).exists():
                    self.paths.add(parent / name)
                    break

    def _add_javascript(self, script: Path) -> None:
        self._add_node_packages(script.parent)
        strings = re.findall(r"""["'`]([\w./-]{1,200})["'`]""", _text(script))
        self.names.update(one.rpartition("/")[2] for one in strings)
        for name in (one for one in strings if "." in one or "/" in one):
            self._mention(name, script.parent)
        for stem in (script.parent / one for one in strings if one.startswith(("./", "../"))):
            for file in (stem, *(Path(f"{stem}{part}{suffix}") for part in ("", "/index") for suffix in _JAVASCRIPT)):
                if file.suffix in _JAVASCRIPT and file.is_file():
                    self._add_program(_absolute(file), None)

    def _add_python(self, program: Path) -> _Python:
        if program in self._pythons:
            return self._pythons[program]
        try:
            command = [str(program), "-c", _DESCRIBE_PYTHON]
            said = subprocess.run(command, env=self._variables, stdin=subprocess.DEVNULL, capture_output=True)
            executable, prefix, base, user_site, entries = ast.literal_eval(said.stdout.splitlines()[-1].decode())
        except (OSError, IndexError, SyntaxError, ValueError):  # It fails in the sandbox too, if it is ever started.
            return self._pythons.setdefault(program, _Python(program, ()))
        folders = [_absolute(one) for one in entries if Path(one).is_absolute() and _absolute(one).is_dir()]
        sites = [one for one in folders if one.name in ("site-packages", "dist-packages")]
        libraries = {Path(base, name) for name in ("lib", "lib64", "ssl")}
        self.user_sites += [str(one) for one in sites if str(one) == user_site]
        self.paths.update(_links(Path(executable)))
        if prefix != base:
            self.paths.update([Path(prefix, "bin"), Path(prefix, "pyvenv.cfg")])
        shown = [one for one in libraries if one.is_dir() and one not in view.interpreter() and base != "/usr"]
        for site in (*sites, *(site for one in shown for site in one.glob("python3*/site-packages"))):
            self._plugins.update(_plugins_in(site))
        self.paths.update(shown, sites)
        sources = [one for one in folders if one in sites or not any(map(one.is_relative_to, libraries))]
        return self._pythons.setdefault(program, _Python(Path(executable), tuple(sources)))

    def _add_python_source(self, source: str, root: Path, python: _Python | None, file: Path | None = None) -> None:
        """Add what this source imports. `root` is the first folder on its import path."""
        try:
            tree = ast.parse(source)
        except (SyntaxError, ValueError):  # It may be for a newer Python than ours.
            lines = re.findall(r"(?m)^\s*((?:from [\w.]+ )?import (?:\([\w\s,]+\)|[\w., ]+))", source)
            if lines != [source]:
                for line in lines:
                    self._add_python_source(line, root, python, file)
            return
        roots = (root, *(python.sources if python else ()))
        is_own = not file or (file.is_relative_to(root) and "-packages" not in str(file))  # It is no library's.
        folders = {one for node in ast.walk(tree) for one in _path_operands(node)}
        for node in ast.walk(tree):
            match node:
                case ast.Import(names):
                    for one in names:
                        self._add_module(one.name, roots, python)
                case ast.ImportFrom(module, names, level) if not level or (file and level <= len(file.parents)):
                    start = file.parents[level - 1] if file and level else None
                    for one in names:
                        self._add_module(f"{module}.{one.name}" if module else one.name, roots, python, start)
                case ast.Call(ast.Name("import_module") | ast.Attribute(_, "import_module"), [ast.Constant(str(name))]):
                    self._add_module(name, roots, python)
                case ast.Call(_, [ast.List([ast.Constant(str(word)), *_]), *_]) if program := self._find(word):
                    self.programs[word] = self._add_program(program, None)  # As in subprocess.run(["claude", ...]).
                case ast.Constant(str(text)):
                    self.names.add(text.rpartition("/")[2][:255])
                    if ("." in text or node in folders) and is_own:
                        self._mention(text, file.parent if file else root)

    def _add_module(self, name: str, roots: Sequence[Path], python: _Python | None, start: Path | None = None) -> None:
        """Add a module and the packages above it. A relative import is looked for in `start`."""
        parts = name.split(".")
        if not parts[0].isidentifier():
            return
        for folder in [start] if start else roots:
            top = folder / parts[0]
            if folder.name.endswith("-packages") and self._plugins.isdisjoint((top, top.with_suffix(".py"))):
                continue  # It is shown already.
            if top.name == "gym_core" and (top / "__init__.py").is_file():  # It has no tasks, and imports by name.
                self.paths.add(top)
                return
            files = list(_module_files(folder, parts))
            if files and (top / "__init__.py").is_file() and top not in self._read:
                self._read.add(top)
                shown = [] if top in self._plugins else _package_files(top)
                self.paths.update(shown)
                files += [file for one in shown for file in (one, *one.rglob("*.py")) if file.suffix == ".py"]
            for file in files:
                if file not in self._read:
                    self._read.add(file)
                    self.paths.add(file)
                    self._add_python_source(_text(file) if file.suffix == ".py" else "", roots[0], python, file)
            if files:
                return


def _path_operands(node: ast.AST) -> list[ast.expr]:
    """Return the expressions that a node takes as paths. Elsewhere, a word such as `results` is rarely a folder."""
    match node:
        case ast.Call(ast.Name(name) | ast.Attribute(_, name), arguments) if name in _PATH_FUNCTIONS:
            return arguments
        case ast.BinOp(_, ast.Div(), operand) | ast.Assign(_, operand):
            return [operand]
    return []


def _module_files(folder: Path, parts: Sequence[str]) -> Iterator[Path]:
    """Yield the files that importing this dotted name from `folder` runs."""
    for part in filter(str.isidentifier, parts):
        files = [folder / part / "__init__.py", folder / f"{part}.py", *folder.glob(f"{part}.*.so")]
        yield from [one for one in files if one.is_file()][:1]
        folder /= part


def _package_files(folder: Path) -> list[Path]:
    """Return the code and text of a package that is not installed, less whatever may define tasks or grade them."""
    children = sorted(folder.iterdir()) if os.access(folder, os.R_OK | os.X_OK) else []
    if holds_private_folders(folder) or any(one.name in ("gym.yaml", "task.toml", "pyvenv.cfg") for one in children):
        return []
    shown: list[Path] = []
    for one in children:
        if one.is_dir():
            if not (one.is_symlink() or one.name.startswith(".")):
                shown += _package_files(one)
        elif one.suffix in _PACKAGE_FILES and not (one.suffix == ".py" and "gym_core" in _text(one)):
            shown.append(one)
    return [folder] if shown == children else [one for one in shown if one.name != "__pycache__"]


def _plugins_in(site: Path) -> Iterator[Path]:
    """Yield the installed packages that may hold tasks and their answers."""
    for distribution in distributions(path=[str(site)]):
        for entry in distribution.entry_points.select(group="gym_core"):
            top = site / entry.module.partition(".")[0]
            yield from filter(Path.exists, (top, top.with_suffix(".py")))
    yield from (manifest.parent for manifest in site.glob("*/gym.yaml"))
    if (site / "nemo_gym").is_dir():
        yield from (site / name for name in _NEMO_GYM_DATA)


def _unused(path: Path, used: set[Path]) -> Iterator[Path]:
    """Yield the fewest paths that cover all of `path` but the used ones."""
    if path in used or not (path.is_file() or path.is_dir()):
        return
    if any(one.is_relative_to(path) for one in used):
        for child in path.iterdir():
            yield from _unused(child, used)
    else:
        yield path


def _links(path: Path) -> Iterator[Path]:
    """Yield the path, and each one that it leads to as a chain of links."""
    yield path
    if path.is_symlink() and path.exists():
        yield from _links(_absolute(path.parent / path.readlink()))


def _libraries(program: Path) -> list[Path]:
    try:
        listing = subprocess.run(["ldd", program], capture_output=True, text=True, errors="replace").stdout
    except OSError:
        return []
    libraries = map(_absolute, re.findall(r"(/\S+) \(0x", listing))
    return [link for one in libraries if not in_every_sandbox(one) for link in _links(one)]


def _shell_words(script: str) -> list[str]:
    lexer, words = shlex.shlex(script.replace("\\\n", " "), posix=True, punctuation_chars=True), []
    lexer.whitespace_split = True
    with contextlib.suppress(ValueError):  # An unmatched quote, as in a here-document.
        for word in lexer:
            words.append(word)
    return words


def _head(file: Path, size: int = 512) -> bytes:
    with contextlib.suppress(OSError), file.open("rb") as content:
        return content.read(size)
    return b""


def _text(file: Path) -> str:
    return _head(file, _LONGEST_SCRIPT).decode("utf-8-sig", errors="replace")


def _absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (it removes ".." and keeps links)
