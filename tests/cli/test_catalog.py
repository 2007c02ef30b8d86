import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from gym_core.registry.catalog import Catalog
from gym_core.registry.discovery import load
from gym_core.roots import Roots

MANIFEST = """
environments:
  zebra_chess:
    target: zoo:Chess
    description: Play openings against a quagga
    domain: Safari
    tags: [boardgame]
    license: WTFPL
    data: tasks.jsonl
    options: {depth: 2}
    flavors: {hard: {options: {depth: 9}}}
  quagga:
    target: zoo:Chess
    description: Count stripes
    domain: safari
    modality: smell
    experimental: true
    lifecycle: deprecated
  okapi: {target: "zoo:Chess", description: A forest giraffe, tags: [quagga]}
resources_servers:
  quagga: {target: "zoo:Chess", description: The preset}
benchmarks:
  stripes: {environment: quagga, source: tasks.jsonl, description: Stripes of the quagga, domain: safari}
agents:
  keeper: {target: "zoo:Keeper", description: Feeds a quagga, flavors: {night: {}}}
"""
CODE = '''
from typing import Literal
from pydantic import BaseModel, Field
from gym_core import Environment, tool

class Chess(Environment):
    class Config(BaseModel):
        depth: int = Field(1, description="Plies to search.")
        api_key: str = "hunter2hunter2"

    class TaskData(BaseModel):
        moves: list[str]

    @tool
    def move(self, piece: Literal["king", "pawn"], steps: int = 1) -> str:
        """Move a piece."""

    def verify(self, task, response):
        return 0
'''


@pytest.fixture
def ask(gym, write):
    write({"zoo/gym.yaml": MANIFEST, "zoo/zoo.py": CODE})
    return lambda *words: json.loads(gym(*words, "--json").stdout)


def names(rows):
    return [row["name"] for row in rows if row["origin"] == "zoo/gym.yaml"]


def test_list_has_nemo_gyms_shapes(ask):
    rows = {row["name"]: row for row in ask("list", "environments")}
    catalogue = {"name", "kind", "domain", "description", "version", "integration_profile", "modality", "licensing"}
    assert catalogue | {"lifecycle"} <= rows["okapi"].keys()
    assert "status" not in rows["okapi"]
    assert rows["quagga"]["status"] == "experimental"
    assert rows["stripes"]["kind"] == "benchmark"
    assert rows["resources_servers/quagga"]["description"] == "The preset"
    assert names(ask("list", "benchmarks")) == ["stripes"]
    assert {row["name"]: row["description"] for row in ask("list", "resources-servers")}["quagga"] == "The preset"
    keeper = next(row for row in ask("list", "agents") if row["name"] == "keeper")
    assert (keeper["pattern"], keeper["self_contained"], keeper["variants"]) == ("A (composable)", False, ["night"])
    chat = next(row for row in ask("list", "models") if row["name"] == "chat")
    assert (chat["model"], chat["model_group"]) == ("chat", "chat")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--domain", "safari"], ["quagga", "stripes", "zebra_chess", "zebra_chess/hard"]),
        (["--domain", "safari", "--kind", "benchmark"], ["stripes"]),
        (["+catalog_kind=benchmark"], ["stripes"]),
        (["--modality", "smell"], ["quagga"]),
        (["--licensing", "wtfpl"], ["zebra_chess", "zebra_chess/hard"]),
        (["--status", "experimental"], ["quagga"]),
        (["--status", "no-manifest"], []),
        (["+lifecycle=deprecated"], ["quagga"]),
    ],
)
def test_filters(ask, flags, expected):
    assert names(ask("list", "environments", *flags)) == expected


def test_one_component(ask, gym):
    shown = ask("list", "environments", "zebra_chess/hard")
    assert shown["usage_example"] == "gym eval run --environment zebra_chess/hard --limit 5"
    assert shown["details"]["tools"] == 'move(piece: "king" | "pawn", steps: integer)  Move a piece.'
    assert "moves: list of string" in shown["details"]["task fields"]
    assert shown["details"]["options"] == 'depth: integer = 9  Plies to search.\napi_key: string = "****"'
    assert ask("list", "resources-servers", "+component_name=quagga")["description"] == "The preset"
    assert ask("list", "environments", "quagga")["usage_example"].endswith("--input tasks.jsonl --limit 5")
    assert "Keeper" in ask("list", "agents", "keeper")["details"]["problem"]
    assert "Did you mean 'okapi'?" in gym("list", "environments", "okapy", status=1).stderr
    assert "Did you mean 'agents'?" in gym("list", "agnets", status=2).stderr


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("environments quagga", ["quagga", "resources_servers/quagga", "okapi", "stripes"]),
        ("agents quagga", ["keeper", "keeper/night"]),
        ("ZEBRA openings", ["zebra_chess", "zebra_chess/hard"]),
        ("zerba chses", ["zebra_chess", "zebra_chess/hard"]),
        ("zebrachess", ["zebra_chess", "zebra_chess/hard"]),
        ("boardgame", ["zebra_chess", "zebra_chess/hard"]),
        ("giraf", ["okapi"]),
        ("benchmarks safari", ["stripes"]),
        ("giraffe xylophonist", ["okapi"]),
    ],
)
def test_search_ranks(ask, query, expected):
    assert names(ask("search", *query.split()))[: len(expected)] == expected


def test_search_with_no_hit_succeeds(ask, gym):
    assert ask("search", "qqqqxxxx") == []
    assert "Nothing matches" in gym("search", "qqqqxxxx").stdout
    assert "what to search for" in gym("search", status=2).stderr


def cells(text):
    """Return the cells of each line of a table, by its first."""
    return {row[0]: row[1:] for row in (re.split(" {2,}", line) for line in text.splitlines())}


@pytest.mark.parametrize(
    ("query", "note"),
    [
        ("zerba", "Nothing has 'zerba', so these match 'zebra'."),
        ("giraffe xylophonist", "Nothing has 'xylophonist', so that word is left out."),
        ("giraffe openings", "Nothing matches all the words."),
        ("the giraffes of a forest", "NAME"),
    ],
)
def test_search_says_how_well_the_words_match(ask, gym, query, note):
    assert gym("search", *query.split()).stdout.startswith(note)


@pytest.mark.parametrize(("query", "expected"), [("coins", ["reasoning_gym/coin_flip"]), ("art", []), ("joins", [])])
def test_a_word_does_not_find_what_only_looks_like_it(ask, query, expected):
    assert [row["name"] for row in ask("search", query)] == expected


def test_search_shows_the_best_ten_and_json_has_all(ask, gym):
    _, *lines, last = gym("search", "math").stdout.splitlines()
    assert (len(lines), lines[0].split()[0]) == (10, "math")
    assert "more match" in last
    assert len(ask("search", "math")) > len(ask("search", "math", "--limit", "12")) == 12
    assert "--limit" in gym("search", "math", "--limit", 0, status=2).stderr


def test_list_groups_by_kind_and_folds_the_flavors(ask, gym):
    groups = {block.split()[0]: cells(block) for block in gym("list").stdout.split("\n\n")}
    assert {"zebra_chess (+1)", "quagga"} <= groups["Environments"].keys()
    assert "quagga" in groups["Resources"]
    assert "stripes" in groups["Benchmarks"]
    assert "keeper (+1)" in groups["Agents"]
    assert not [name for group in groups.values() for name in group if name.startswith("reasoning_gym/")]


NEEDY = """
environments:
  judged: {target: "zoo:Chess", needs: [judge], data: tasks.jsonl}
  boxed: {target: "zoo:Chess", needs: [sandbox]}
  compiled: {target: "zoo:Chess", programs: [no-such-compiler]}
  served: {target: "zoo:Chess", needs: [a chess server]}
benchmarks:
  judged_too: {environment: judged, source: tasks.jsonl}
  remote: {environment: okapi, source: "http://127.0.0.1:9/tasks.jsonl"}
  gated: {environment: okapi, source: {url: "http://127.0.0.1:9/tasks.jsonl", access: Sign the form.}}
  orphan: {environment: absent, source: tasks.jsonl}
"""


def test_a_listing_says_what_each_component_lacks(ask, gym, write, monkeypatch):
    def lacks():
        rows = [row for row in ask("list") if row["origin"] == "needy/gym.yaml"]
        return {row["name"]: (row["runs_here"], *row["lacks"]) for row in rows}

    write({"needy/gym.yaml": NEEDY, "needy/zoo.py": CODE, "zoo/tasks.jsonl": '{"input": "a"}'})
    monkeypatch.setenv("PATH", "")
    assert lacks() == {
        "judged": (False, "a judge model"),
        "judged_too": (False, "a judge model"),
        "boxed": (False, "a sandbox"),
        "compiled": (False, "the program no-such-compiler"),
        "served": (False, "a chess server"),
        "remote": (True, "a download"),
        "gated": (False, "access to its data"),
        "orphan": (False, "what it builds on"),
    }
    assert "needs a judge model" in cells(gym("list", "environments").stdout)["judged"]
    for name in ("judged", "boxed", "compiled", "served", "gated", "orphan"):
        assert "Run it" not in gym("list", "environments", name).stdout
    assert "It needs a judge model. Give --judge-url" in gym("list", "environments", "judged").stdout
    assert "Run it" not in gym("list", "agents", "keeper").stdout  # Its class does not exist.
    write({"env.yaml": "judge_url: http://127.0.0.1:9/v1\nsandbox: local", "rows.jsonl": '{"input": "a", "moves": []}'})
    gym("eval", "prepare", "--benchmark", "remote", "--source", "rows.jsonl")
    assert [lacks()[name] for name in ("judged", "boxed", "remote")] == [(True,)] * 3
    assert "Run it" in gym("list", "environments", "judged").stdout


def test_a_missing_extra_is_named_with_its_command(gym, write, monkeypatch):
    requirements = "Requires-Dist: no-such-package; extra == 'big'\nRequires-Dist: pytest; extra == 'small'\n"
    write({".site/gym_x-1.dist-info/METADATA": f"Metadata-Version: 2.4\nName: gym-x\nVersion: 1\n{requirements}"})
    write({".site/gym_x-1.dist-info/entry_points.txt": "[gym_core]\nx = gym_x\n", ".site/gym_x/__init__.py": ""})
    manifest = "agents: {big: {target: 'gym_x:A', extra: big}, small: {target: 'gym_x:A', extra: small}}"
    write({".site/gym_x/gym.yaml": manifest})
    monkeypatch.setenv("PYTHONPATH", str(Path(".site").resolve()))
    table = cells(gym("list", "agents").stdout)
    assert (table["big"][0], table["small"][0]) == ("needs the extra 'big'", "yes")
    assert 'pip install "gym-x[big]"' in gym("list", "agents", "big").stdout
    write({".site/gym_x/gym.yaml": manifest.replace("big: {", "bog: {")})  # The cache does not hide an edit.
    assert "bog" in cells(gym("list", "agents").stdout)


def test_the_built_in_manifests_say_what_their_classes_need():
    catalog = Catalog(Roots([]))
    for entry in (one for one in catalog.entries if one.get("target") and not (one.get("extra") or one.flavor_of)):
        if entry.kind in ("environments", "resources_servers", "rewards", "agents"):
            needs = load(entry).needs
            stated = [need for need in entry.get("needs", ()) if " " not in need]
            assert isinstance(needs, property) or list(needs) == stated, entry.name


def test_validate_asks_for_the_needs_that_a_manifest_leaves_out(gym, write):
    code = "import gym_core\nclass R(gym_core.Reward):\n    needs = ('judge',)\n    def score(self, task, rollout): ..."
    write({"mine/gym.yaml": "rewards: {picky: {target: 'picky:R', description: Picky}}", "mine/picky.py": code})
    done = gym("env", "validate", "picky")
    assert "needs: [judge]" in done.stdout + done.stderr


def test_a_manifests_text_cannot_drive_the_terminal(gym, write):
    write({"gym.yaml": 'agents:\n  a: {target: "m:A", description: "\\e[2Jgone"}'})
    assert "\\x1b[2Jgone" in gym("list", "agents").stdout


@pytest.mark.parametrize("words", [["--help"], ["list"], ["search", "math"], ["eval", "run", "--help"]])
def test_quick_commands_import_nothing_heavy(words):
    command = [sys.executable, "-X", "importtime", "-m", "gym_core", *words]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert not imported & {"pydantic", "hydra", "omegaconf", "aiohttp", "rich", "asyncio"}
    assert {name for name in imported if name.startswith("gym_")} == {"gym_core"}
