"""Installing a plugin: finding its wheel, checking that, and putting it into this Python or into a venv of its own."""

import contextlib
import functools
import logging
import re
import shutil
import subprocess
import sys
import sysconfig
import venv
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

import filelock
import importlib_metadata
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from gym_core import __version__
from gym_core.authoring.validate import component_class, hook_problems
from gym_core.contracts.environment import Environment
from gym_core.errors import GymError, UsageError, did_you_mean
from gym_core.files import sha256_of
from gym_core.masking import scrub
from gym_core.placement.launch import core_requirements
from gym_core.plan.benchmarks import benchmark_of
from gym_core.plan.loading import load_class
from gym_core.processes import call_in_python
from gym_core.registry.catalog import Catalog
from gym_core.registry.discovery import own_venvs_folder, site_packages
from gym_core.registry.manifest import WORKLOADS, Entry, Plugin
from gym_core.registry.needs import missing_extra
from gym_core.roots import Roots
from gym_core.sharing import installer, packages, remote
from gym_core.sharing.index import SETTING, Index, Offers, Package, canonical, is_url

log = logging.getLogger(__name__)

CORE = "gym-core"
_REQUEST = re.compile(r"(?P<name>\w[\w./+@-]*)(\[(?P<extras>[\w., -]*)\])?\s*(?P<versions>[<>=!~].*)?")
_GIT_URL = re.compile(r"git\+\w+://.+|(https?|ssh|git|file)://[^#]+\.git/?(@[^#]+)?(#.*)?|\w[\w.-]*@\w[\w.-]*:.+")


def is_source(target: str) -> bool:
    """Return True if a target is a git repository or a project's folder, whose wheel must first be built."""
    is_folder = ("/" in target or target.startswith(".")) and Path(target, "pyproject.toml").is_file()
    is_page = is_url(target) and not urlsplit(target).path.endswith(".whl")
    return is_folder or is_page or bool(_GIT_URL.fullmatch(target))


class Installation:
    """The installation of one plugin. The constructor fetches and checks its wheel, and changes nothing."""

    def __init__(self, target: str, indexes: Sequence[Index], folder: Path) -> None:
        """`folder` is an empty one for the downloads. A target that `is_source` is built, which runs its code."""
        self._folder, self._indexes = folder, indexes
        self._extras: set[str] = set()
        self._installed = installer.installed_packages()
        for index in indexes:  # If an index were skipped, a later one could supply a package in its name.
            for warning in index.load(refresh=True, may_be_stale=False):
                log.warning("%s", warning)
        self._offers = Offers(indexes)
        self.source = scrub(target)
        """Where the wheel comes from."""
        self.package = self._find(target)
        self._wheel = self._fetch(self.package)
        with contextlib.closing(packages.Wheel(self.package, self._wheel)) as wheel:
            self.package = wheel.described(prefers_statement=False)
        if self.package.name == CORE:
            raise UsageError("gym install is for plugins. Upgrade gym-core itself with pip or uv.")
        if not self.package.components:
            raise GymError(f"{self.package.file} is no plugin, since it has no entry point in the group gym_core.")
        self.requirements = _applicable(wheel.metadata.get_all("Requires-Dist") or (), self._extras, self.package.file)
        if unknown := self._extras - set(map(canonical, wheel.metadata.get_all("Provides-Extra") or ())):
            raise UsageError(f"{self.package.name} has no extra '{min(unknown)}'.")
        self.own_venv = own_venvs_folder() / self.package.name
        self._check_versions()
        self._wheels = self._with_dependencies(skip_installed=True)
        names = (re.sub(r"^[^/]+\.data/(purelib|platlib)/", "", name) for name in wheel.files)
        self._files = {name: Path(sysconfig.get_path("purelib")).resolve() / name for name in names}
        self._check_files()

    @property
    def earlier_version(self) -> str | None:
        """The version of this package that is installed now, if any."""
        found = importlib_metadata.distributions(
            name=self.package.name, path=[*sys.path, *site_packages(self.own_venv)]
        )
        return next((one.version for one in found), None)

    def command(self, python: Path | str = sys.executable) -> list[str]:
        """Return the installer's command. It runs in the folder of the downloads."""
        wheels = [f"./{file.name}" for file in self._wheels]
        wheels[0] += f"[{','.join(sorted(self._extras))}]" if self._extras else ""
        return [*installer.installer_command("install", python), "--constraint", "constraints.txt", *wheels]

    @functools.cached_property
    def changed_dependencies(self) -> list[str]:
        """The packages that must change their versions, and may, because only the earlier version requires them."""
        earlier = self._installed.get(self.package.name)
        others = [one for name, one in self._installed.items() if name != self.package.name]
        only_its = _required_by([earlier] if earlier else []) - _required_by(others)
        names = {canonical(one.name) for one in self._unmet()} & only_its - {CORE, "pip", "uv"}
        return sorted(name for name in names if installer.is_in_own_site(self._installed[name]))

    def _unmet(self) -> list[Requirement]:
        """Return the plugin's requirements whose package is installed in a version that they do not allow."""
        present = ((one, self._installed.get(canonical(one.name))) for one in self.requirements)
        return [one for one, dist in present if dist and not one.specifier.contains(dist.version, prereleases=True)]

    def perform(self) -> Path | None:
        """Install the plugin and check that it loads, or else change nothing. Return its own venv, if it needs one."""
        try:
            self.own_venv.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(self.own_venv.with_name(".lock")):
                try:
                    self._install_here()
                    return None
                except installer.NoSolution as error:
                    self._check_can_run_elsewhere(error)
                self._install_in_own_venv()
                return self.own_venv
        except (GymError, OSError) as error:
            raise GymError(f"{self.package.name} was not installed, and nothing has changed. {error}") from error

    def _install_here(self) -> None:
        replaced = [self.package.name, *self.changed_dependencies]
        kept = {name: one.version for name, one in self._installed.items() if name not in replaced}
        with installer.replacing_packages(replaced, self._files.values(), self.own_venv):
            self._install(sys.executable, [f"{name}=={one}" for name, one in kept.items() if _is_pinnable(name, one)])
            self._check_loads(sys.executable)

    def _check_can_run_elsewhere(self, error: installer.NoSolution) -> None:
        clashes = [f"{one}, and {self._installed[canonical(one.name)].version} is installed" for one in self._unmet()]
        cause = f"It needs {'; '.join(clashes)}." if clashes else "The installer cannot meet its requirements here."
        if not any(one["kind"] in WORKLOADS for one in self.package.components or ()):
            advice = " Change those packages with pip, or use another Python." if clashes else f" {error}"
            raise GymError(f"{cause} Only environments and benchmarks can run in a venv of their own.{advice}")
        log.info("%s Trying a venv of its own.", cause)

    def _install_in_own_venv(self) -> None:
        self._wheels = self._with_dependencies(skip_installed=False)
        with installer.replacing_packages([self.package.name], (), self.own_venv):
            venv.create(self.own_venv, symlinks=True)
            with _core_as_if_installed(self.own_venv):
                self._install(self.own_venv / "bin/python", [*core_requirements(), f"{CORE}=={__version__}"])
            self._check_loads(self.own_venv / "bin/python")

    def _install(self, python: Path | str, constraints: Sequence[str]) -> None:
        (self._folder / "constraints.txt").write_text("\n".join(constraints), encoding="utf-8")
        installer.run_installer(self.command(python), self._folder)

    def _check_loads(self, python: Path | str) -> None:
        if problem := call_in_python(python, f"{__name__}:check_loads", self.package.name, python != sys.executable):
            raise GymError(f"It does not load: {scrub(problem)}")

    def _find(self, target: str) -> Package:
        if is_source(target):
            project = Path(target) if "://" not in target and Path(target).is_dir() else _clone(target, self._folder)
            (built := self._folder / "built").mkdir()
            wheel = installer.build_wheel(project, built)
            return packages.named_package(wheel.name, str(wheel))
        if is_url(target):
            parts = urlsplit(target)
            sha256 = parse_qs(parts.fragment).get("sha256", [None])[0]
            return packages.named_package(unquote(parts.path.rpartition("/")[2]), target, sha256)
        if target.endswith(".whl"):
            if not (file := Path(target).expanduser()).is_file():
                raise UsageError(f"The wheel {target} does not exist.")
            return packages.named_package(file.name, str(file))
        return self._in_indexes(target)

    def _in_indexes(self, target: str) -> Package:
        if target.startswith((".", "/", "~")):
            raise UsageError(f"{target} is neither a wheel nor a folder with a pyproject.toml.")
        if not (request := _REQUEST.fullmatch(target)):
            raise UsageError(f"'{target}' is not a name, a wheel, a project's folder or a git URL.")
        name, offers = request["name"], self._offers
        self._extras = {canonical(one) for one in re.findall(r"[\w.-]+", request["extras"] or "")}
        if not self._indexes:
            folder = f" To build the folder, write ./{name}." if Path(name, "pyproject.toml").is_file() else ""
            raise UsageError(
                f"There is no index in which to find '{name}'. Give --index, or set {SETTING} in env.yaml.{folder}"
            )
        names = {canonical(name)} & offers.plugins.keys() or {one.plugin.origin for one in offers.having(name)}
        names = names or {f"gym-{canonical(name)}"} & offers.plugins.keys()
        if not names:
            known = [*offers.plugins, *(one.name for one in offers.entries)]
            raise UsageError(
                f"No index has '{name}'.{did_you_mean(name, known) or ' gym search shows what they have.'}"
            )
        if len(names) > 1:
            raise UsageError(f"Several packages have '{name}': {', '.join(sorted(names))}. Name one of those.")
        (chosen,) = names
        try:
            wanted = SpecifierSet(request["versions"] or "")
        except InvalidSpecifier:
            raise UsageError(f"'{request['versions']}' names no version. Write it as in {name}==1.2.") from None
        if not (package := self._best(chosen, wanted)):
            versions = ", ".join(dict.fromkeys(one.version for one in offers.versions[chosen][:20]))
            raise UsageError(f"The index has no {chosen}{wanted}. It has {versions}.")
        self.source = offers.index_of[chosen].label
        return package

    def _best(self, name: str, wanted: SpecifierSet) -> Package | None:
        versions = self._offers.versions[name]
        return next((one for one in versions if wanted.contains(one.version, prereleases=True)), None)

    def _fetch(self, package: Package) -> Path:
        """Return a private copy of a wheel, after checking it against its checksum."""
        file = self._folder / package.file
        if file.exists():
            return file
        index = self._offers.index_of.get(package.name)
        is_listed = index is not None and package in index.packages
        try:
            if not is_url(package.location):
                shutil.copyfile(package.location, file)
            elif index and is_listed and index.is_remote:
                remote.download(package, index.location, file)
            else:
                remote.download(package, package.location, file)
        except (GymError, OSError) as error:
            raise GymError(f"Cannot fetch {package.file}: {scrub(str(error))}") from error
        if package.sha256 and (found := sha256_of(file)) != package.sha256:
            raise GymError(
                f"{package.file} is refused, because its SHA-256 is {found} and should be {package.sha256}. "
                "It was changed or damaged after it was published."
            )
        return file

    def _with_dependencies(self, skip_installed: bool) -> list[Path]:
        """Return the wheel and those of its dependencies that the indexes have.

        The installer gets them as files, so that it takes no namesake from its own index in their place.
        """
        wheels, pending = {self.package.name: self._wheel}, list(self.requirements)
        while pending:
            requirement = pending.pop(0)
            name = canonical(requirement.name)
            if name in wheels or name == CORE or requirement.url or name not in self._offers.versions:
                continue
            present = self._installed.get(name) if skip_installed else None
            if present and requirement.specifier.contains(present.version, prereleases=True):
                continue
            if not (package := self._best(name, requirement.specifier)):
                label = self._offers.index_of[name].label
                raise GymError(f"{self.package.name} needs {requirement}, and {label} has no such version of {name}.")
            wheels[name] = self._fetch(package)
            with contextlib.closing(packages.Wheel(package, wheels[name])) as wheel:
                pending += _applicable(wheel.metadata.get_all("Requires-Dist") or (), requirement.extras, package.file)
        return list(wheels.values())

    def _check_versions(self) -> None:
        """Refuse a plugin for another gym-core, and a version that another installed package does not allow."""
        name, version = self.package.name, self.package.version
        for one in self.requirements:
            if canonical(one.name) == CORE and not one.specifier.contains(__version__, prereleases=True):
                raise GymError(f"{name} {version} needs {one}, and this is gym-core {__version__}.")
        for other, one in _requirements_on(name, self._installed):
            if not one.specifier.contains(version, prereleases=True):
                raise GymError(f"{name} {version} would break {other}, which needs {one}.")

    def _check_files(self) -> None:
        """Refuse a wheel that would overwrite another package's files, which pip and uv do without a word."""
        earlier = self._installed.get(self.package.name)
        if earlier and not installer.is_in_own_site(earlier):
            where = earlier.locate_file("")
            raise GymError(
                f"{self.package.name} is in {where}, outside this Python's own packages. Remove it there first."
            )
        own = set(installer.files_of(earlier)) if earlier else set()
        for name, path in self._files.items():
            is_core = name.partition("/")[0].removesuffix(".py") == "gym_core"
            if is_core or ".." in Path(name).parts or name.startswith("/") or (path.is_file() and path not in own):
                raise GymError(f"{self.package.file} is refused, because it would replace another package's {name}.")


def _applicable(texts: Sequence[str], extras: set[str], owner: str) -> list[Requirement]:
    """Return the requirements that apply to this Python, with these extras."""
    try:
        parsed = [Requirement(text) for text in texts]
        return [
            one for one in parsed if not one.marker or any(one.marker.evaluate({"extra": x}) for x in {"", *extras})
        ]
    except ValueError as error:
        raise GymError(f"A requirement of {owner} is malformed: {error}") from None


def _required_by(dists: Iterable[importlib_metadata.Distribution]) -> set[str]:
    """Return the names of all that these packages require, with any of their extras."""
    return {canonical(re.split(r"[^\w.-]", text)[0]) for dist in dists for text in dist.requires or ()}


def _is_pinnable(name: str, version: str) -> bool:
    try:
        return Requirement(f"{name}=={version}").name == name
    except InvalidRequirement:  # Debian's packages may have versions that PEP 440 does not allow.
        return False


def _clone(target: str, folder: Path) -> Path:
    """Check out a repository, given as pip takes it: `URL[@REF][#subdirectory=FOLDER]`. Return the project's folder."""
    address, _, fragment = target.removeprefix("git+").partition("#")
    parts = re.fullmatch(r"(?P<url>(\w+://[^/]*|[^:]+:)[^@]*)(@(?P<ref>\w[\w./+-]*))?", address)
    if not parts:
        raise UsageError(f"Cannot read the git URL {scrub(target)}. Write it as URL[@REF][#subdirectory=FOLDER].")
    if not shutil.which("git"):
        raise GymError("Installing from a repository needs git.")
    clone = folder / "clone"
    commands = [["clone", "--quiet", "--", parts["url"], str(clone)]]
    commands += [["-C", str(clone), "checkout", "--quiet", parts["ref"], "--"]] if parts["ref"] else []
    for arguments in commands:
        done = subprocess.run(["git", *arguments], capture_output=True, errors="replace", check=False)
        if done.returncode:
            raise GymError(f"Cannot fetch {scrub(target)}. git says: {scrub(done.stderr).strip()[-500:]}")
    project = clone / parse_qs(fragment).get("subdirectory", [""])[0]
    if not any((project / name).is_file() for name in ("pyproject.toml", "setup.py")):
        raise GymError(f"{scrub(target)} has no pyproject.toml there. Name its folder with #subdirectory=FOLDER.")
    return project


@contextlib.contextmanager
def _core_as_if_installed(own_venv: Path) -> Iterator[None]:
    """Have an installer see gym-core in a venv, with the requirements of its extras. A run puts ours on the path."""
    ours = importlib_metadata.distribution(CORE)
    lines = ["Metadata-Version: 2.1", f"Name: {CORE}", f"Version: {__version__}"]
    lines += [f"Provides-Extra: {one}" for one in ours.metadata.get_all("Provides-Extra") or ()]
    lines += [f"Requires-Dist: {one}" for one in ours.requires or () if "extra ==" in one]
    info = Path(site_packages(own_venv)[0], f"gym_core-{__version__}.dist-info")
    info.mkdir()
    (info / "METADATA").write_text("\n".join(lines) + "\n", encoding="utf-8")
    (info / "RECORD").touch()
    yield
    shutil.rmtree(info)


def entries_of(catalog: Catalog, package: str) -> list[Entry]:
    """Return the components of an installed package."""
    return [one for one in catalog.entries if one.plugin.installed and canonical(one.plugin.origin) == package]


def check_loads(package: str, is_in_own_venv: bool) -> None:
    """Raise `GymError` unless a package's components and hooks can be used. This runs in a new process."""
    catalog = Catalog(Roots([]))
    plugins = [one for one in catalog.plugins if canonical(one.origin) == package]
    if not plugins:
        raise GymError("this Python does not find it.")
    for plugin in plugins:
        if is_in_own_venv and not plugin.manifest:
            raise GymError(
                "its requirements clash with the installed packages, and only a plugin with a gym.yaml "
                "can run in a venv of its own."
            )
        if problem := plugin.problem or next(iter(hook_problems(plugin)), None):
            raise GymError(problem)
    for entry in entries_of(catalog, package):
        catalog.choose(entry.kind, entry.name)  # Another installed plugin may have the same name.
        chain = catalog.lineage(entry) if entry.kind in WORKLOADS else [entry]
        is_elsewhere = chain[-1].plugin.venv or any(one.get("placement") == "venv" for one in chain)
        if entry.kind != "commands" and not is_elsewhere and not any(map(missing_extra, chain)):
            if entry.kind in WORKLOADS:
                load_class(chain[-1], Environment)
            else:
                component_class(entry)
            if entry.get("source"):
                benchmark_of(chain)


def installed_plugin(catalog: Catalog, name: str) -> Plugin:
    """Return the installed plugin that a package's or a component's name stands for."""
    installed = [one for one in catalog.plugins if one.installed]
    named = [one for one in installed if canonical(one.origin) == canonical(name)]
    named = named or [one.plugin for one in catalog.entries if name in one.names and one.plugin.installed]
    named = named or [one for one in installed if one.name == name]  # A broken plugin has no components.
    others = {canonical(one.origin): one for one in named if not one.built_in}
    if len(others) > 1:
        raise UsageError(f"Several packages have '{name}': {', '.join(sorted(others))}. Name one of those.")
    if others:
        return next(iter(others.values()))
    if named:
        raise UsageError(f"'{name}' is a part of gym-core, and cannot be uninstalled.")
    known = [one.origin for one in installed] + [one.name for one in catalog.entries if one.plugin.installed]
    raise UsageError(f"No installed plugin has '{name}'.{did_you_mean(name, known) or ' gym list plugins shows them.'}")


def dependents(package: str) -> list[str]:
    """Return the installed packages that require this one."""
    return list(dict.fromkeys(other for other, _ in _requirements_on(package, installer.installed_packages())))


def _requirements_on(
    package: str, installed: Mapping[str, importlib_metadata.Distribution]
) -> Iterator[tuple[str, Requirement]]:
    """Yield each other package that requires this one, with its requirement."""
    for other, dist in installed.items():
        texts = [text for text in dist.requires or () if canonical(text).startswith(package) and other != package]
        yield from ((other, one) for one in _applicable(texts, set(), other) if canonical(one.name) == package)
