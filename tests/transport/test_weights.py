"""What a response says of the model that gave it."""

import asyncio

import pytest

from gym_core import Request
from gym_core.transport import replica
from gym_plugins.models.chat.model import Chat

pytestmark = pytest.mark.usefixtures("hurried")


@pytest.fixture
def ask(serve, yes, monkeypatch):
    """`ask(models, *steps)` makes a call for each step, and gives the responses and how often the models were listed.

    A step is the name in the reply, or a list of models with which the server first restarts, breaking the connection.
    """

    def ask(models, *steps, breaks=True, **options):
        steps, lists = list(steps), []

        def handler(body):
            if body["messages"][0]["content"] == "ping":
                return yes
            if isinstance(steps[0], list):
                models[:] = steps.pop(0)
                if breaks:
                    return None
            return yes | {"model": steps.pop(0)}

        async def calls():
            model = Chat(base_url=server.url, model="m", **options)
            await model.start()
            responses = []
            while steps:
                responses.append((await model.respond(Request(input="Hi."))).to_dict())
            await model.close()
            return responses

        server = serve(handler)
        monkeypatch.setattr(
            server.RequestHandlerClass, "do_GET", lambda self: lists.append(1) or self.answer(200, {"data": models})
        )
        return [(one["model"], one.get("weights", "absent")) for one in asyncio.run(calls())], len(lists)

    monkeypatch.setattr(replica, "_RESTART_SECONDS", 60)
    return ask


@pytest.mark.parametrize(
    "models, reported, weights",
    [
        ([{"id": "m"}], "m", "absent"),
        ([{"id": "m", "root": "m"}], "m-2026-01-01", "absent"),
        ([{"id": "m:latest"}], "m", "absent"),
        ([{"id": "a"}, {"id": "b"}], "m", "absent"),
        ([{"id": "other"}], "other", "absent"),
        ([{"id": "m", "root": "/ckpt-100"}], "m", "/ckpt-100"),
        ([{"id": "other"}, {"id": "adapter", "root": "/lora", "parent": "other"}], "m", "other"),
    ],
)
@pytest.mark.parametrize("readiness", [10, 0])
def test_weights_are_named_only_where_the_reply_does_not_name_them(ask, models, reported, weights, readiness):
    assert ask(models, reported, reported, readiness_timeout_seconds=readiness) == ([(reported, weights)] * 2, 1)


@pytest.mark.parametrize("after", [{"id": "m", "root": "/ckpt-900"}, {"id": "/ckpt-900"}])
def test_the_first_reply_after_a_restart_names_the_new_weights(ask, after):
    assert ask([{"id": "m"}], "m", [after], "m")[0] == [("m", "absent"), ("m", "/ckpt-900")]


def test_a_restart_that_breaks_no_request_is_noticed(ask, monkeypatch):
    monkeypatch.setattr(replica, "_RESTART_SECONDS", 0)
    assert ask([{"id": "m"}], "m", [{"id": "other"}], "m", breaks=False)[0] == [("m", "absent"), ("m", "other")]
