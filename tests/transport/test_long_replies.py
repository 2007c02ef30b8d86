"""A reply is never sampled again because it is long, and nothing hangs in silence."""

import socket
import threading
import time

import pytest

from gym_core import RunStopped, read_rollouts
from gym_core.transport import health, replica

pytestmark = pytest.mark.usefixtures("hurried")


def prompts(server):
    return sorted(prompt for body in server.requests if (prompt := body["messages"][0]["content"]) != "ping")


@pytest.fixture
def never():
    """`never()` blocks until the test is over."""
    over = threading.Event()
    yield lambda: over.wait(60) and None
    over.set()


def test_a_reply_that_passes_the_timeout_is_waited_for_with_one_warning(serve, run, yes, caplog):
    def handler(body):
        while "has not answered a request" not in caplog.text:
            time.sleep(0.02)
        time.sleep(0.3)
        return yes

    server = serve(handler)
    assert run(server.url, model_options={"timeout_seconds": 1}).mean_reward == 1
    assert prompts(server) == ["0"]
    assert caplog.text.count(f"{server.url} has not answered a request for") == 1


def test_a_request_is_not_given_up_while_the_server_finishes_others(serve, run, yes):
    one_at_a_time = threading.Lock()

    def handler(body):
        with one_at_a_time:
            time.sleep(0.1)
        return yes

    server = serve(handler)
    assert run(server.url, 20, model_options={"timeout_seconds": 0.4}).scored == 20
    assert len(server.requests) == 20


def test_a_reply_that_never_comes_is_a_failure_and_is_not_asked_for_again(serve, run, yes, never):
    server = serve(lambda body: never() if body["messages"][0]["content"] == "0" else yes)
    summary = run(server.url, 2, model_options={"timeout_seconds": 0.3})
    [failed] = read_rollouts(summary.failures_file)
    assert (summary.scored, failed.failure.type, prompts(server)) == (1, "ReplyTimeout", ["0", "1"])


def test_a_server_that_lists_its_models_and_generates_nothing_stops_the_run(serve, run, never):
    with pytest.raises(RunStopped, match="does not answer a trivial one") as stop:
        run(serve(lambda _: never()).url, 2, model_options={"timeout_seconds": 0.2})
    assert stop.value.summary.failed == 0


def test_a_request_that_an_outage_swallowed_is_sent_again(serve, run, yes, never, caplog, monkeypatch):
    server = serve(lambda _: yes if "is back" in caplog.text else never())

    def list_models(self):
        if not server.requests or "is down" in caplog.text:
            self.answer(200, {"data": [{"id": "m"}]})

    monkeypatch.setattr(server.RequestHandlerClass, "do_GET", list_models)
    assert run(server.url, model_options={"timeout_seconds": 0.3}).mean_reward == 1
    assert prompts(server) == ["0", "0"]


@pytest.mark.parametrize("cut, attempts", [((504, b""), 1), ((524, b""), 1), ((502, b""), 2), (None, 2)])
def test_a_gateways_time_limit_is_not_retried_until_a_short_reply_comes(serve, run, yes, monkeypatch, cut, attempts):
    monkeypatch.setattr(health, "_GATEWAY_SECONDS", 0.5)
    monkeypatch.setattr(health, "_SAME_WAIT", 0.4)  # For a busy machine.
    server = serve(lambda body: time.sleep(0.8) or cut if body["messages"][0]["content"] == "0" else yes)
    [failed] = read_rollouts(run(server.url).failures_file)
    assert (failed.failure.type, prompts(server)) == ("ReplyTimeout", ["0"] * attempts)


def test_a_gateways_timeout_during_an_outage_is_retried(serve, run, yes, monkeypatch):
    monkeypatch.setattr(health, "_GATEWAY_SECONDS", 0.1)
    server = serve(lambda _: time.sleep(0.2) or (504, b"") if len(server.requests) < 3 else yes)
    assert run(server.url).mean_reward == 1


def test_a_gateways_timeout_in_a_queue_is_retried(serve, run, yes, monkeypatch):
    monkeypatch.setattr(health, "_GATEWAY_SECONDS", 0.5)
    replies = {"0": [(0.9, yes)], "1": [(1.2, (504, b"")), (0, yes)]}

    def handler(body):
        seconds, reply = replies.get(body["messages"][0]["content"], [(0, yes)]).pop(0)
        return time.sleep(seconds) or reply

    assert run(serve(handler).url, 2).scored == 2


def test_connections_are_kept_alive(serve, run, yes, monkeypatch):
    make, made, options = replica._kept_alive, [], []
    monkeypatch.setattr(replica, "_kept_alive", lambda address: made.append(make(address)) or made[-1])
    run(serve(lambda _: options.append(made[-1].getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)) or yes).url)
    assert list(map(bool, options)) == [True]
