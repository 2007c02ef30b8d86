import json
import subprocess
import sys

import pytest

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
