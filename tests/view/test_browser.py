"""The page in Chromium, served and as a report. Needs `chromium` on the PATH."""
# ruff: noqa: RUF001 (the page writes a real minus sign)

import base64
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from gym_core import Collector
from gym_core.testing import ScriptedModel

pytestmark = pytest.mark.full

GYM = Path(sys.executable).with_name("gym")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
ADDRESSES = [
    "runs",
    "overview?run=old",
    "rollouts?run=old",
    "rollout?run=old&id=6.0&q=script",
    "rollout?run=old&id=3.0",
    "compare?baseline=old&candidate=new",
    "pair?baseline=old&candidate=new&task=10",
]
PIXEL = base64.b64encode(b"GIF89a\1\0\1\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\1\0\1\0\0\2\2D\1\0;").decode()


@pytest.fixture(scope="module")
def expect():
    from playwright.sync_api import expect

    expect.set_options(timeout=60_000)
    return expect


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = shutil.which("chromium") or shutil.which("chromium-browser") or pytest.fail("install chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=QUIET)


@pytest.fixture
def page(browser):
    """A test fails if the page throws, breaks its own policy, or asks anyone but the viewer for anything."""
    page, faults = browser.new_page(color_scheme="light"), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda said: "Failed to load resource" in said.text or faults.append(said.text))
    page.on("request", lambda ask: ask.url.startswith(("http://127.0.0.1:", "file:", "data:")) or faults.append(ask))
    yield page
    page.close()
    assert not faults


def write_report(folder, *runs):
    command = [GYM, "view", *runs, "--html", folder / "report.html"]
    subprocess.run(command, check=True, env={"GYM_CACHE_DIR": str(folder)})
    return (folder / "report.html").as_uri()


@pytest.fixture(scope="module")
def report(runs, tmp_path_factory):
    return write_report(tmp_path_factory.mktemp("report"), runs / "old", runs / "new")


@pytest.fixture(scope="module", params=["served", "report"])
def composed_base(request, composed_runs, start_viewer, tmp_path_factory):
    if request.param == "served":
        return start_viewer(composed_runs).base_url
    runs = [composed_runs / name for name in ("plain", "priced", "self", "versus")]
    return write_report(tmp_path_factory.mktemp("report"), *runs)


@pytest.fixture
def visit_composed(composed_base, page):
    return visitor(page, composed_base)


@pytest.fixture(params=["served", "report"])
def visit(request, page):
    base = (
        request.getfixturevalue("viewer").base_url if request.param == "served" else request.getfixturevalue("report")
    )
    return visitor(page, base)


def visitor(page, base):
    def go(address):
        page.goto("about:blank")
        page.goto(f"{base}#/{address}")
        page.wait_for_selector("main:not([aria-busy]) > div")

    return go


def stat(page, name):
    return page.locator(".stat", has=page.get_by_text(name, exact=True)).locator("b")


def test_markup_in_model_text_stays_text(page, visit, expect):
    for address in ADDRESSES:
        visit(address)
        expect(
            page.locator("main :is(script, img, iframe, [onload], [onerror], [href^=javascript], .error)")
        ).to_have_count(0)
        assert page.evaluate("window.hacked") is None
    visit("rollout?run=old&id=6.0")
    expect(page.locator(".step.assistant")).to_contain_text("</script><script>window.hacked = 1</script><img")
    expect(page.locator(".verdict")).to_contain_text("<svg/onload=window.hacked=1>")
    visit("overview?run=<img src=x onerror=window.hacked=1>")
    expect(page.locator(".error")).to_contain_text("There is no run '<img src=x")


def test_from_a_plot_to_its_rollouts(page, visit, expect):
    visit("runs")
    page.get_by_role("link", name="old").click()
    expect(stat(page, "Mean reward")).to_have_text("0.789")
    expect(stat(page, "Failed")).to_have_text("2")
    expect(page.locator(".card", has_text="Usage and cost")).to_contain_text("4.00")
    page.locator(".plot a .bar").first.click()
    expect(page.get_by_role("status")).to_have_text("16 rollouts")
    page.go_back()
    page.get_by_text("model: ModelError").click()
    expect(page.locator("tbody .badge")).to_have_text(["failed", "failed"])


def test_a_mean_comes_with_its_bounds(page, visit, expect):
    for address, place in (("runs", "tr:has-text('old')"), ("overview?run=old", ".environment .notice")):
        visit(address)
        expect(page.locator(place)).to_contain_text("0.769 to 0.795")
    visit("compare?baseline=old&candidate=new")
    expect(page.locator(".notice")).to_contain_text("0.026 to 0.077 for the difference")


def test_by_keyboard_alone(page, visit, expect):
    visit("overview?run=old")
    page.keyboard.press("l")
    expect(page.locator("tbody tr")).to_have_count(50)
    page.keyboard.press("n")
    expect(page.locator("tbody tr")).to_have_count(30)
    page.keyboard.press("/")
    page.keyboard.type('ponder "my guess"', delay=40)
    expect(page.get_by_role("status")).to_have_text("12 rollouts")
    expect(page.locator("#search")).to_be_focused()
    for key in ("Enter", "j", "j", "j", "k", "Enter"):
        page.keyboard.press(key)
    expect(page.locator("h1")).to_have_text("Task 0, repeat 1")
    page.keyboard.press("j")
    expect(page.locator("h1")).to_have_text("Task 7, repeat 0")
    page.reload()
    expect(page.locator("mark")).to_have_text(["ponder", "My guess"])
    expect(page.locator(".verdict code")).to_have_text(["15", "14"])
    page.keyboard.press("u")
    expect(page.locator("#search")).to_have_value('ponder "my guess"')
    page.keyboard.press("?")
    expect(page.get_by_role("dialog")).to_contain_text("Search the rollouts")
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)


def test_reasoning_is_folded(page, visit, expect):
    visit("rollout?run=old&id=7.0")
    expect(page.locator(".reasoning .text")).to_be_hidden()
    expect(page.locator(".step.call")).to_have_text("Calldoublenumber7")
    page.keyboard.press("e")
    expect(page.locator(".reasoning .text")).to_be_visible()


def test_side_by_side(page, visit, expect):
    visit("compare?baseline=old")
    page.get_by_label("Candidate").select_option("new")
    expect(page.locator("tbody a")).to_have_text(["10", "20", "30", "7", "14", "21", "28", "35"])
    page.get_by_text("Double 30 please.").click()
    expect(page.locator(".step.assistant .text")).to_have_text(["My result is 60", "My guess is 61"])
    page.keyboard.press("j")
    expect(page.locator(".step.assistant .text")).to_have_text(["My guess is 15", "My result is 14"])


def test_light_dark_and_narrow(page, visit, expect):
    page.set_viewport_size({"width": 375, "height": 700})
    for address in ADDRESSES:
        visit(address)
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, address
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 248, 250)")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(17, 19, 23)")
    page.keyboard.press("t")
    expect(page.locator("body")).to_have_css("background-color", "rgb(247, 248, 250)")


def test_right_and_wrong_are_of_verify_whatever_the_total(page, visit_composed, expect, markup):
    visit_composed("overview?run=priced")
    expect(stat(page, "Verify's reward")).to_have_text("0.455")
    expect(stat(page, "Mean total reward")).to_have_text("−0.373")
    words = page.locator(".breakdown tr", has_text="onerror").locator("td")
    expect(words).to_contain_text([markup, "6.000", "−0.1", "−0.600"])
    page.locator(".plot a .bar").last.click()
    expect(page.locator("tbody .badge.good")).to_have_text(["0.55", "0.6", "−0.1", "−0.05", "0"])
    expect(page.locator(".filters")).to_contain_text("Verify's reward")


def test_a_rollouts_parts_steps_and_place_of_failure(page, visit_composed, expect, markup):
    visit_composed("rollout?run=priced&id=5.0")
    rows = [("verify", "1", "1", "1"), ("steps", "−0.5", "1", "−0.5"), (markup, "6", "−0.1", "−0.6")]
    expect(page.locator(".breakdown td")).to_have_text([*sum(rows, ()), "Total", "", "", "−0.1"])
    expect(page.locator(".step.call .step-reward")).to_contain_text(["turn 1: −0.25", "turn 2: −0.25"])
    expect(page.locator(".step.assistant .step-reward")).to_contain_text("turn 3: 0")
    visit_composed("rollout?run=priced&id=11.0")
    expect(page.locator(".failure .place")).to_have_text(re.compile(r"composed\.py:\d+$"))


def test_each_player_has_its_own_conversation(page, visit_composed, expect, markup):
    visit_composed("overview?run=versus")
    expect(page.locator(".breakdown tr", has_text="north")).to_contain_text("not the policy")
    visit_composed("rollout?run=versus&id=2.0")
    expect(page.locator(".breakdown h3")).to_have_text(["north not the policy", f"{markup} policy"])
    expect(page.locator(".breakdown .badge")).to_have_text(["1.15", "−0.6"])
    expect(page.locator(".step .player")).to_have_text(["every player", "north", "north", markup, markup])
    page.get_by_role("link", name="onerror").click()
    expect(page.locator(".step .text")).to_have_text(["Question 2", "You bid second.", "1"])
    expect(page.locator(".step-reward")).to_have_text("step reward of turn 1: +0.5")


def test_runs_with_other_rewards_are_compared_by_verify(page, visit_composed, expect):
    visit_composed("compare?baseline=plain&candidate=priced")
    expect(page.get_by_text("The totals are not comparable")).to_be_visible()
    expect(stat(page, "Difference")).to_have_text("−0.091")
    expect(page.locator("tbody a.open")).to_have_text(["0"])
    visit_composed("compare?baseline=plain&candidate=versus")
    expect(page.locator(".stats")).to_contain_text("inconclusive")


def test_names_of_parts_and_players_stay_text_and_fit_a_phone(page, visit_composed, expect):
    page.set_viewport_size({"width": 375, "height": 700})
    for run, n in (("priced", 0), ("versus", 1)):
        pages = [f"{name}?run={run}&id=2.0" for name in ("overview", "rollouts", "rollout")]
        for address in (*pages, *(f"{name}?baseline=plain&candidate={run}&task={n}" for name in ("compare", "pair"))):
            visit_composed(address)
            expect(page.locator("main :is(img, [onerror], .error)")).to_have_count(0)
            assert page.evaluate("[window.hacked, document.documentElement.scrollWidth <= 375]") == [None, True], (
                address
            )


def test_a_training_run_shows_its_reward_by_policy_version(gym, page, expect):
    with Collector(environment="exact_match", output="training", model=ScriptedModel("a")) as collector:
        for version, answers in ((0, "bbba"), (1, "bbaa"), (4, "aaaa")):
            collector.set_policy(version)
            collector.play([{"input": f"Task {at}", "answer": one} for at, one in enumerate(answers)])
    gym("view", "training", "--html", "r.html")
    page.goto(Path("r.html").resolve().as_uri())
    points = page.locator(".card", has_text="Reward by policy version").locator("circle title")
    expect(points).to_have_text(["Version 0: 0.250 in 4", "Version 1: 0.500 in 4", "Version 4: 1.000 in 4"])


def test_a_report_says_what_it_leaves_out_and_shows_only_its_own_images(gym, page, expect, saying, write):
    addresses = [f"data:image/gif;base64,{PIXEL}", "https://images.invalid/a.png"]
    content = [{"type": "input_image", "image_url": address, "detail": "auto"} for address in addresses]
    write({"tasks.jsonl": json.dumps({"input": [{"role": "user", "content": content}], "answer": "a"})})
    gym("eval", "run", "--environment", "exact_match", "-i", "tasks.jsonl", "--num-repeats", 3, *saying("a"))
    gym("view", "--html", "r.html", "--max-transcripts", 2)
    page.goto(Path("r.html").resolve().as_uri())
    expect(stat(page, "Scored")).to_have_text("3")
    page.keyboard.press("l")
    expect(page.locator(".notice")).to_contain_text("2 of the run's 3 transcripts")
    page.locator("a.open").first.click()
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 1)
    expect(page.locator(".step.user")).to_contain_text("not shown: https://images.invalid/a.png")


def test_a_live_run(page, expect, serve, start_viewer):
    allowed = [0]

    def answer(body):
        turn = len(server.requests)
        while turn > allowed[0]:
            time.sleep(0.02)
        return {"choices": [{"message": {"role": "assistant", "content": "1"}, "finish_reason": "stop"}]}

    server = serve(answer)
    words = ["--environment", "calculator", "--limit", "5", "--concurrency", "1", "--model-url", server.url]
    with subprocess.Popen([GYM, "eval", "run", *words]) as run:
        try:
            while not server.requests and run.poll() is None:
                time.sleep(0.02)
            viewer = start_viewer("results")
            page.goto(str(viewer.base_url))
            expect(page.locator("main")).to_contain_text("stored nothing")
            allowed[0] = 2
            expect(stat(page, "Scored")).to_have_text("2")
            expect(page.locator(".heading .badge")).to_have_text("running")
            page.keyboard.press("l")
            expect(page.locator("tbody tr")).to_have_count(2)
            page.keyboard.press("j")
            allowed[0] = 5
            expect(page.locator("tbody tr")).to_have_count(5)
            expect(page.locator("a.open").first).to_be_focused()
        finally:
            allowed[0] = 5
    viewer.process.terminate()
    expect(page.get_by_role("alert")).to_have_text(re.compile("does not answer"))
