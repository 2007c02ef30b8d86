"""The commands `gym install` and `gym uninstall`."""

from __future__ import annotations

import json
import re
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gym_core.cli import flags
from gym_core.cli.catalog import describe_usage
from gym_core.cli.flags import argument, switch
from gym_core.cli.parser import Call, command
from gym_core.cli.terminal import confirmed, tell
from gym_core.errors import GymError, UsageError
from gym_core.masking import keep_secret, scrub, secrets_in
from gym_core.registry.catalog import Catalog
from gym_core.registry.manifest import KINDS, WORKLOADS
from gym_core.roots import Roots, as_list, search_roots

if TYPE_CHECKING:
    from gym_core.sharing.index import Package
    from gym_core.sharing.install import Installation

_YES = switch("-y --yes", "Do not ask.")
_MOST_NAMES = 8


@command(
    "Install or upgrade a plugin, and check that it loads.",
    "gym install demo --index /shared/plugins",
    argument(
        "target", "A component or a package in an index, as NAME or NAME==VERSION; a wheel; a git URL; or ./FOLDER."
    ),
    flags.INDEX,
    _YES,
    flags.JSON,
)
def install(call: Call) -> int:
    from gym_core.sharing.index import check_not_half_a_url, named_indexes
    from gym_core.sharing.install import Installation, is_source

    target = _required(call, "target")
    check_not_half_a_url(target)
    keep_secret(secrets_in(target))
    roots = search_roots()
    indexes = named_indexes(as_list(call.keywords.get("index")), roots)
    if is_source(target):
        _ask(call, f"Building a wheel from {scrub(target)} runs its code. Build it?")
    with tempfile.TemporaryDirectory() as folder:
        installation = Installation(target, indexes, Path(folder))
        package, earlier = installation.package, installation.earlier_version
        tell("\n".join(_describe_plan(installation, Catalog(Roots([])))))
        _ask(call, "Installing it runs its code with your rights. Install it?")
        # A closed terminal must put the earlier version back too.
        on_hangup = signal.signal(signal.SIGHUP, signal.getsignal(signal.SIGTERM))
        try:
            own_venv = installation.perform()
        except KeyboardInterrupt:
            tell("The install was interrupted, and nothing has changed.")
            raise
        finally:
            signal.signal(signal.SIGHUP, on_hangup)
    where = f", in a venv of its own: {own_venv}" if own_venv else "."
    lines = [f"Installed {package.name} {package.version}{where}"]
    names = [one["name"] for one in package.components or ()]
    if own_venv and (others := [one["name"] for one in package.components or () if one["kind"] not in WORKLOADS]):
        lines.append(f"Only its environments and benchmarks can run there, and not {_some(others)}.")
    facts = {"package": package.name, "version": package.version, "replaced": earlier, "venv": own_venv}
    shown = _details(package, target)
    usage = {"usage_example": shown and shown["usage_example"], "lacks": shown["lacks"] if shown else []}
    call.report(facts | {"components": names} | usage, [*lines, *(describe_usage(shown) if shown else ())])
    return 0


def _details(package: Package, target: str) -> dict[str, Any] | None:
    """Return what `gym list` says of the component that was asked for, or else of the package's first."""
    from gym_core.registry.listing import TYPES

    usable = [one for one in package.components or () if one["kind"] in KINDS and one["kind"] != "commands"]
    if not usable:
        return None
    chosen = next((one for one in usable if one["name"] == re.split(r"[\[<>=!~]", target)[0]), usable[0])
    type_ = next(name for name, kinds in TYPES.items() if kinds[0] == chosen["kind"])
    # A new process sees the new package, and keeps its code out of this one.
    listing = [sys.executable, "-P", "-m", "gym_core", "list", type_, chosen["name"], "--json"]
    done = subprocess.run(listing, capture_output=True, check=False)
    return None if done.returncode else dict(json.loads(done.stdout))


def _describe_plan(installation: Installation, catalog: Catalog) -> Iterator[str]:
    package, earlier = installation.package, installation.earlier_version
    components = package.components or ()
    yield f"{package.name} {package.version}, from {installation.source}{f', replaces {earlier}' if earlier else ''}"
    offered = [f"{one['name']} ({KINDS.get(one['kind'], 'plugin')})" for one in components]
    yield f"  offers      {_some(offered)}"
    built_in = {(one.kind, name) for one in catalog.entries if one.plugin.built_in for name in one.names}
    if shadowed := [
        name for one in components for name in (one["name"], *one.get("aliases", ())) if (one["kind"], name) in built_in
    ]:
        yield f"  replaces    the built-in {_some(shadowed)}"
    yield f"  requires    {scrub(', '.join(map(str, installation.requirements))) or 'nothing'}"
    if changed := installation.changed_dependencies:
        yield f"  changes     the version of {_some(changed)}, which no other package requires"
    yield f"  checksum    {'matches' if package.sha256 else 'no SHA-256 was given'}"
    yield f"  will run    {shlex.join(installation.command())}"
    yield f"No other package changes its version. If one would have to, the plugin goes into {installation.own_venv}."


@command(
    "Uninstall a plugin. The packages that it required stay.",
    "gym uninstall demo",
    argument("name", "The plugin's package, or one of its components."),
    _YES,
    flags.JSON,
)
def uninstall(call: Call) -> int:
    from gym_core.registry.discovery import own_venvs_folder
    from gym_core.sharing import installer
    from gym_core.sharing.index import canonical
    from gym_core.sharing.install import dependents, entries_of, installed_plugin

    catalog = Catalog(Roots([]))
    plugin = installed_plugin(catalog, _required(call, "name"))
    package = canonical(plugin.origin)
    if not plugin.venv and (others := dependents(package)):
        raise GymError(f"{package} is required by {', '.join(others)}. Uninstall that first.")
    names = [one.name for one in entries_of(catalog, package)]
    removal = None if plugin.venv else [*installer.installer_command("uninstall"), package]
    tell(f"{package} {plugin.version}\n  offers      {_some(names) or 'no component'}")
    tell(f"  will run    {shlex.join(removal)}" if removal else f"  will delete {plugin.venv}")
    _ask(call, "Uninstall it?")
    if removal:
        installer.run_installer(removal)
        if package in installer.installed_packages():
            raise GymError(
                f"{package} is still there, because it is not in this Python's own packages: {plugin.folder}"
            )
    if (own_venv := own_venvs_folder() / package).exists():
        shutil.rmtree(own_venv)
    facts = {"package": package, "version": plugin.version, "components": names}
    call.report(facts, f"Uninstalled {package} {plugin.version}.")
    return 0


def _required(call: Call, key: str) -> str:
    if not call.keywords.get(key):
        raise UsageError(f"Name a plugin, as in: {call.command.example}")
    return str(call.keywords[key])


def _ask(call: Call, question: str) -> None:
    if call.keywords.get("yes"):
        return
    if not (sys.stdin and sys.stdin.isatty()):
        raise UsageError(f"{question} There is no terminal on which to answer. Give --yes to go ahead.")
    if not confirmed(question):
        raise GymError("Nothing was changed.")


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
