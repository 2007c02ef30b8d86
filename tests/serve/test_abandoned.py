"""Sessions whose clients have gone give way to new episodes, and those of slow clients never get a reward of 0."""

import asyncio
import time

import pytest

from gym_core.placement import sessions

ROW = {"input": 'python {"code": "1+1"}; \\boxed{2}', "answer": "2"}
ANSWER = {"output": [{"type": "message", "role": "assistant", "content": "\\boxed{2}"}]}


@pytest.fixture
def running(start, model, monkeypatch):
    monkeypatch.setattr(sessions, "_LEAST_PATIENCE_SECONDS", 0.5)
    options = {"sandbox_options": {"max_open": 2}, "session_idle_seconds": 90}
    return start(environment="python_tool", model_url=model.url, **options)


def holder(running):
    client = running.client("python_tool")
    client.post("/seed_session", json=ROW)
    assert client.post("/python", json={"code": "1+1"}).text == "2"
    return client


def test_only_as_many_abandoned_sessions_give_way_as_places_are_needed(running, caplog):
    first, second = holder(running), holder(running)
    assert running.client("python_tool_simple_agent").post("/run", json=ROW).json()["reward"] == 1
    assert "closes idle sessions" in caplog.text
    for reply in (first.post("/python", json={"code": "1"}), first.post("/verify", json=ROW | {"response": ANSWER})):
        assert (reply.status_code, "+sandbox_options.max_open" in reply.text) == (410, True)
    assert second.post("/verify", json=ROW | {"response": ANSWER}).json()["reward"] == 1


def test_abandoned_sessions_give_way_under_max_sessions(shop, start, monkeypatch, eventually):
    monkeypatch.setattr(sessions, "_LEAST_PATIENCE_SECONDS", 0.2)
    running, row = start(environment="counter", max_sessions=1, session_idle_seconds=36), {"input": "?", "target": 1}
    first = running.client("counter")
    first.post("/seed_session", json=row)
    eventually(lambda: running.client("counter").post("/seed_session", json=row).status_code == 200)
    assert first.post("/add", json={"amount": 1}).status_code == 410


@pytest.mark.parametrize(
    ("idle", "pause", "abandoned"),
    [
        ([30, 25], 1, [30, 25]),
        ([30, 5], 1, []),  # One is in use, so the other's model may be slow.
        ([300, 5], 1, [300]),
        ([100, 100], 60, []),  # Clients have taken a minute before.
        ([250, 250], 60, [250, 250]),
    ],
)
def test_a_session_is_not_taken_for_abandoned_while_its_model_may_be_slow(idle, pause, abandoned):
    table = sessions.Sessions.__new__(sessions.Sessions)
    table.settings, table._pauses, table._stalled_at = sessions.Settings(), [pause], -1e9
    now = time.monotonic()
    holders = {sessions.Session(None, None, None, None, used_at=now - one, lock=asyncio.Lock()): one for one in idle}
    assert [holders[one] for one in table._abandoned(holders, 2)] == abandoned


def test_readyz_says_when_a_new_episode_would_wait(start, model):
    running = start(environment="python_tool", model_url=model.url, sandbox_options={"max_open": 1})
    probes = [running.client(f"python_tool{ending}") for ending in ("", "_simple_agent", "_environment_server")]
    client = holder(running)
    for probe in probes:
        reply = probe.get("/readyz")
        assert (reply.status_code, "+sandbox_options.max_open" in reply.text) == (503, True)
        assert probe.get("/health").status_code == 200
    client.post("/close", json={})
    assert [probe.get("/readyz").status_code for probe in probes] == [200] * 3


def test_an_abandoned_session_gives_up_its_mcp_server(start, monkeypatch):
    pytest.importorskip("mcp")
    monkeypatch.setattr(sessions, "_LEAST_PATIENCE_SECONDS", 0.2)
    running = start(environment="mcp", environment_options={"max_processes": 1}, session_idle_seconds=90)
    first, second = running.client("mcp"), running.client("mcp")
    assert [one.post("/seed_session", json=ROW).status_code for one in (first, second)] == [200, 200]
    assert "max_processes" in first.post("/list_parts", json={}).text
