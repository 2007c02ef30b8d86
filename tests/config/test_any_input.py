"""Whatever a file or an override holds, the outcome is a result or one `GymError`."""

import contextlib
from pathlib import Path

import pytest
import yaml
from hypothesis import given, strategies as st

from gym_core import Configuration, GymError
from gym_core.config.compose import compose, to_settings
from gym_core.config.settings import SERVER_TYPES
from gym_core.nemo.blocks import (
    AGENTS,
    ENVIRONMENT_SERVERS,
    RESOURCES,
    check_refs,
    datasets_of,
    instances_in,
    judges_in,
)
from gym_core.roots import Roots
from gym_core.yamlio import read_yaml

pytestmark = pytest.mark.full

NAMES = st.sampled_from(["a", "b", "a_agent", "a.b", "a.0", "model", "limit", "_x"])
KEYS = NAMES | st.sampled_from(
    [
        *("_inherit_from", "_copy", "_delete_key", "config_paths", "defaults", "agent_map", "temperature", "models"),
        *("responses_create_params", "policy_model_name", "token_id_capture", "columns", "input", "environment"),
        *(
            "entrypoint",
            "datasets",
            "resources_server",
            "agent_server",
            "name",
            "type",
            "judge_url",
            *SERVER_TYPES,
            1,
            1.5,
            "",
        ),
    ]
)
REFERENCES = st.builds(
    "${{{}{}}}".format,
    st.sampled_from(["", ".", "..", "copy:", "inherit_from:", "oc.env:", "oc.select:", "oc.decode:", "oc.create:"])
    | st.sampled_from(["oc.dict.keys:", "oc.dict.values:", "oc.deprecated:"]),
    NAMES | NAMES.map("${{{}}}".format) | st.just(""),
)
ODD = st.sampled_from(
    ["???", "", "${", "\\${a}", "~nobody/x", "\0", "x" * 300, "f.yaml", ".", b"\xff", 10**400, *SERVER_TYPES]
)
VALUES = st.recursive(
    NAMES | REFERENCES | ODD | st.none() | st.booleans() | st.integers(0, 2) | st.floats(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=5,
)
REFS = st.fixed_dictionaries({"name": NAMES | st.just("???") | VALUES}) | VALUES
FIELDS = st.fixed_dictionaries(
    {"entrypoint": st.just("app.py")}, optional={"resources_server": REFS, "agent_server": REFS}
)
BLOCKS = st.builds(
    lambda kind, name, fields, more: {kind: {name: fields}} | more,
    st.sampled_from([AGENTS, AGENTS, ENVIRONMENT_SERVERS, RESOURCES]),
    NAMES,
    FIELDS,
    st.dictionaries(KEYS, VALUES, max_size=1),
)
TREES = st.dictionaries(KEYS, VALUES | BLOCKS, max_size=4)


def joined(*pieces):
    return st.lists(st.sampled_from(pieces), max_size=7).map("".join)


TAGS = [f"!!{tag} " for tag in ("int", "float", "bool", "null", "binary", "timestamp", "set", "omap", "pairs", "map")]
TAGS += ["!!python/object/apply:pathlib.Path ", "!!python/object/apply:pathlib.WindowsPath ", "! ", "!!merge "]
YAML = st.builds(
    str.__add__,
    st.sampled_from(["a: ", "a: ", "a:\n ", ""]),
    joined(
        *"[]{},:?-=|>#'\"\\\n\t\xa0\0 a1", ": ", "- ", "&x ", "*x", "<<: ", "\n---\n", "''", "0x", "[a]", "{a}", *TAGS
    ),
)
OVERRIDES = st.builds(
    "{}{}={}".format,
    st.sampled_from(["+", "++", "", "~"]),
    KEYS | joined(*"a.@/0$-_", "model_options."),
    REFERENCES | joined(*"[]{}(),:'\"\\ a1.*é", "${", "null", "???", "1e999", "int(", "sort(", "range(", "json_str("),
)


def read_whole(overrides=()):
    with contextlib.suppress(GymError):
        composed = compose(["f.yaml"], overrides, {}, Roots([Path.cwd()]))
        instances = instances_in(composed.values)
        to_settings(composed)
        check_refs(instances, judges_in(instances))
        for instance in instances.values():
            datasets_of(instance)
    with contextlib.suppress(GymError):
        assert isinstance(Configuration("f.yaml", overrides).resolved(), dict)


@given(YAML)
def test_any_yaml(text):
    Path("f.yaml").write_text(text, encoding="utf-8")
    with contextlib.suppress(GymError):
        assert isinstance(read_yaml(Path("f.yaml")), dict)
    read_whole()


@given(TREES)
def test_any_directives_interpolations_and_blocks(tree):
    Path("f.yaml").write_text(yaml.safe_dump(tree, sort_keys=False))
    read_whole()


@given(st.lists(OVERRIDES, min_size=1, max_size=2))
def test_any_overrides(overrides):
    Path("f.yaml").write_text("{_x: [1, {b: 2}], model: m, model_options: {a: [1]}}")
    read_whole(overrides)
