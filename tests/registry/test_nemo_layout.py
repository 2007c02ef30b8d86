"""What a listing says of the configs in NeMo Gym's folder layout."""

import json
import os
from pathlib import Path

import pytest

AGENT = "agent: {responses_api_agents: {simple_agent: {datasets: [{name: rows, type: benchmark}]}}}\n"
QUIZ = "resources_servers/quiz/configs/quiz.yaml"
SERVER = {QUIZ: "quiz: {resources_servers: {quiz: {domain: knowledge, description: Grades a letter}}}"}


def benchmark(*included):
    return f"config_paths: {json.dumps(included)}\n{AGENT}"


@pytest.fixture
def listed(gym):
    """`listed(name)` returns a benchmark's description and domain."""

    def find(name):
        (row,) = [row for row in json.loads(gym("list", "benchmarks", "--json").stdout) if row["name"] == name]
        return row["description"], row["domain"]

    return find


@pytest.mark.parametrize(
    ("readme", "description"),
    [
        ("# Birds\n\nName a bird\nby its song. It has 40 tasks.", "Name a bird by its song"),
        ("\ufeff<!-- A notice -->\r\n# BIRDS 2\r\n\r\nSongs\r\n\r\nMore", "Songs"),
        ("# Description\n[Songs](../songs.md) of **wild** `bird_kinds`", "Songs of wild bird_kinds"),
        ("# Birds\n[![Build](a.svg)](b) Songs, e.g. from Wren et al. in v1.2.", "Songs, e.g. from Wren et al. in v1.2"),
        ("# Birds\n## Overview\nSongs\n- one\n- two", "Songs"),
        ("# Birds\n" + "song " * 5000, "song " * 39 + "..."),
    ],
    ids=["wrapped", "windows", "markup", "full stops", "list", "long"],
)
def test_a_readme_gives_its_first_sentence(write, listed, readme, description):
    write(SERVER | {"benchmarks/birds/config.yaml": benchmark(QUIZ), "benchmarks/birds/README.md": readme})
    assert listed("birds") == (description, "knowledge")


@pytest.mark.parametrize(
    "readme",
    [
        "",
        "# Birds\n",
        "# Prerequisites\nInstall a decoder.",
        "# Birds\nTODO: write this.",
        "# Birds\nSource: ?",
        "# Birds\nRun these:\n- one",
        "# Birds\n```sh\nmake\n```",
    ],
)
def test_a_readme_that_describes_nothing_gives_way_to_the_included_server(write, listed, readme):
    write(SERVER | {"benchmarks/birds/config.yaml": benchmark(QUIZ), "benchmarks/birds/README.md": readme})
    assert listed("birds") == ("Built on quiz: Grades a letter", "knowledge")


def test_a_manifest_comes_first_and_a_variant_shares_the_readme(write, listed):
    write(SERVER | {"benchmarks/birds/README.md": "# Birds\nSongs.", "benchmarks/README.md": "# Overview\nAll."})
    write({"benchmarks/birds/config.yaml": benchmark(QUIZ), "benchmarks/birds/manifest.yaml": "description: Stated"})
    write({"benchmarks/birds/night/owls.yaml": benchmark("benchmarks/birds/config.yaml")})
    write({"benchmarks/bare/config.yaml": benchmark()})
    assert listed("birds") == ("Stated", "knowledge")
    assert listed("birds/night/owls") == ("Variant of birds: Songs", "knowledge")
    assert listed("bare") == (None, None)


def test_an_agent_describes_only_a_benchmark_with_no_server(write, listed):
    agent = "responses_api_agents/shop/configs/shop.yaml"
    write({agent: "shop: {responses_api_agents: {shop: {domain: agent, description: Runs a shop}}}"})
    write({QUIZ: "quiz: {resources_servers: {quiz: {domain: knowledge}}}"})
    write({"benchmarks/alone/config.yaml": benchmark(agent), "benchmarks/both/config.yaml": benchmark(agent, QUIZ)})
    assert listed("alone") == ("Built on shop: Runs a shop", "agent")
    assert listed("both") == ("Built on quiz", "knowledge")


def test_odd_files_stop_no_listing_and_no_code_is_run(write, listed):
    own = "benchmarks/birds/config.yaml"
    write(SERVER | {own: benchmark(f"benchmarks/../{own}", "absent.yaml", "broken.yaml", QUIZ), "broken.yaml": "a: ["})
    write({"benchmarks/birds/prepare.py": "open('ran', 'w')", "resources_servers/quiz/app.py": "open('ran', 'w')"})
    os.mkfifo("benchmarks/birds/README.md")
    assert listed("birds") == ("Built on quiz: Grades a letter", "knowledge")
    assert not Path("ran").exists()
