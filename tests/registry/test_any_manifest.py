"""Whatever lies under a search root, the catalog, its listings and the table of commands can be made."""

import contextlib
from pathlib import Path

import pytest
import yaml
from hypothesis import given, strategies as st

from gym_core import GymError
from gym_core.cli import COMMANDS
from gym_core.cli.parser import all_commands, build_parser, overview
from gym_core.registry import discovery, listing
from gym_core.registry.catalog import open_catalog
from gym_core.registry.manifest import KINDS
from gym_core.registry.search import search

NAMES = st.sampled_from(["a", "b", "a/b", "eval a", "", " ", "-v", "%s", "\0", "x" * 300, "m:A", "benchmark", 1, None])
USAGES = st.sampled_from(
    ["NAME", "RUN_FLAGS", "OVERRIDES", "--json", "-v --voice", "-o --one X", "-o --other", "--name"]
)
KEYS = st.sampled_from(
    [
        *("description", "domain", "tags", "aliases", "options", "flavors", "environment", "source", "reward", "range"),
        *("example", "version", "repeats", "experimental", "config_paths", "resources_servers", "datasets", "type"),
    ]
)
VALUES = st.recursive(
    NAMES | st.booleans() | st.floats() | st.dates(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS | NAMES, inner, max_size=2),
    max_leaves=4,
)
ENTRIES = st.builds(
    dict.__or__,
    st.sampled_from([{"target": "m:A"}, {"environment": "a"}])
    | st.dictionaries(USAGES, NAMES.map(str), max_size=2).map(lambda flags: {"target": "m:A", "flags": flags}),
    st.dictionaries(KEYS, VALUES, max_size=1),
)
SECTIONS = st.sampled_from(["commands", "environments"]) | st.sampled_from([*KINDS, "hooks", "api_version"])
MANIFESTS = st.dictionaries(SECTIONS, st.dictionaries(NAMES, ENTRIES, min_size=1, max_size=2) | VALUES, max_size=2)
CONFIGS = st.dictionaries(KEYS, VALUES | st.lists(NAMES, max_size=2), max_size=2)
LAYOUT = ("environments/a/config.yaml", "benchmarks/a/b.yaml", "resources_servers/a/configs/a.yaml")


@pytest.fixture(autouse=True)
def _nothing_installed(monkeypatch):
    monkeypatch.setattr(discovery.importlib_metadata, "entry_points", lambda group: ())


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("' ': {target: 'm:A'}", "plain words"),
        ("a: {target: 'm:A', flags: {-v --voice: Loud.}}", "-v is taken"),
        ("a: {target: 'm:A', flags: {-o --one: One., -o --other: Other.}}", "-o is taken"),
    ],
)
def test_a_command_that_cannot_be_parsed_is_a_problem_of_its_plugin(command, words):
    Path("gym.yaml").write_text(f"commands: {{{command}}}")
    assert words in open_catalog({}).plugins[0].problem
    assert all_commands().keys() <= COMMANDS.keys()


def test_neither_a_dead_link_nor_a_long_name_stops_a_search_of_the_layout():
    for path in map(Path, LAYOUT[1:]):
        path.parent.mkdir(parents=True)
        path.symlink_to("nowhere")
    assert open_catalog({}).visible() == []
    with pytest.raises(GymError, match="Unknown environment"):
        open_catalog({}).find("x" * 300, "environments")


@pytest.mark.full
@given(MANIFESTS, CONFIGS, NAMES.map(str))
def test_any_manifest_and_layout(manifest, config, name):
    Path("gym.yaml").write_text(yaml.safe_dump(manifest, sort_keys=False))
    for path in map(Path, (*LAYOUT, "environments/a/manifest.yaml")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(yaml.safe_dump(config, sort_keys=False))
    catalog = open_catalog({})
    entries = listing.listed(catalog.visible(), None, {})
    assert len(listing.rows(entries, entries, None)) == len(entries) and len(listing.plugin_rows(catalog)) == 1
    assert set(search(entries, name).entries) <= set(entries)
    with contextlib.suppress(GymError):
        catalog.lineage(catalog.find(name, *KINDS))
    commands = all_commands()
    assert "eval run" in overview(commands)
    for words, command in commands.items():
        assert words in COMMANDS or build_parser(words, command).format_help()
