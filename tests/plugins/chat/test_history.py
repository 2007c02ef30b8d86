"""Keeping the converted history changes nothing that is sent, for any model type that does so."""

import contextvars

import pytest

import gym_core
from gym_core.contracts.context import EPISODE, EpisodeContext, EpisodeId
from gym_plugins.models.chat import history

REPLIES = {
    "chat": {"choices": [{"message": {"content": "ok"}}]},
    "openai": {"status": "completed", "output": []},
    "anthropic": {"stop_reason": "end_turn", "content": []},
}


def said(text):
    return {"role": "assistant", "content": [{"type": "output_text", "text": text}]}


def step(number):
    call = {"type": "function_call", "call_id": f"c{number}", "name": "add", "arguments": '{"a": 1}'}
    return [said(f"step {number}"), call, {"type": "function_call_output", "call_id": f"c{number}", "output": "1"}]


class Editor(gym_core.Agent):
    async def run(self, request, env, model):
        items = [{"role": "developer", "content": "Be brief."}, *request.input, *step(1), *step(2), *step(3)]
        changes = [
            lambda: None,
            lambda: items.extend(step(4)),
            lambda: items.append({"role": "user", "content": "And then?"}),
            lambda: items[4].update(output="edited in place"),
            lambda: items[2]["content"][0].update(text="a part edited in place"),
            lambda: items[3].update(arguments="{broken"),
            lambda: items.append(said("half a turn")),
            lambda: items.extend(step(5)),
            lambda: items.__delitem__(slice(5, 8)),
            lambda: items.__delitem__(slice(-3, None)),
        ]
        for change in changes:
            change()
            turn = await model.respond(request.model_copy(update={"input": items, "instructions": "Add."}))
        return turn


class Anything(gym_core.Environment):
    async def verify(self, task, response):
        return 1


@pytest.mark.parametrize("model_type", REPLIES)
def test_what_is_sent_follows_every_edit(serve, monkeypatch, model_type):
    def sent():
        server = serve(lambda _: REPLIES[model_type])
        settings = {"model_type": model_type, "model_url": server.url, "agent": Editor()}
        [rollout] = gym_core.stream(environment=Anything, input=[{"input": "2+3?"}], **settings)
        assert rollout.reward == 1
        return server.requests

    monkeypatch.setattr(history, "_FEWEST_ENCODED_MESSAGES", 1)
    kept = sent()
    monkeypatch.setattr(history, "_FEWEST_CACHED_ITEMS", 1000)
    monkeypatch.setattr(history, "_FEWEST_ENCODED_MESSAGES", 1000)
    assert kept == sent()
    assert len(set(map(repr, kept))) == 10


def test_a_long_history_is_sent_right_after_a_deep_edit_and_with_a_lone_surrogate(serve):
    class Long(gym_core.Agent):
        async def run(self, request, env, model):
            items = [item for number in range(60) for item in step(number)]
            items[0] = {"role": "user", "content": [{"type": "input_audio", "input_audio": (audio := {"data": "old"})}]}
            for said in ("a", "b", "\ud800", "c"):
                audio["data"] = "old" if said == "a" else "new"
                items.append({"role": "user", "content": said})
                turn = await model.respond(request.extended(items))
            return turn

    server = serve(lambda _: REPLIES["chat"])
    gym_core.evaluate(environment=Anything, input=[{"input": "2+3?"}], model_url=server.url, agent=Long())
    sent = [
        (one["messages"][1]["content"][0]["input_audio"]["data"], one["messages"][-1]["content"])
        for one in server.requests
    ]
    assert sent == [("old", "a"), ("new", "b"), ("new", "\ud800"), ("new", "c")]


@pytest.mark.parametrize("model_type", REPLIES)
def test_final_items_are_sent_as_others_are_and_stay_unchanged(serve, model_type):
    def sent(kind):
        class Replacer(gym_core.Agent):
            async def run(self, request, env, model):
                items = kind(item for number in range(60) for item in step(number))
                for change in (
                    lambda: items.extend(step(60)),
                    lambda: items.append({"role": "user", "content": "Go on."}),
                    lambda: items.__setitem__(2, items[2] | {"output": "replaced"}),
                    lambda: items.__delitem__(slice(len(step(0)))),
                    lambda: items.extend(step(61)),
                ):
                    change()
                    before = repr(items)
                    turn = await model.respond(request.extended(items))
                    assert repr(items) == before
                return turn

        server = serve(lambda _: REPLIES[model_type])
        settings = {"model_type": model_type, "model_url": server.url, "agent": Replacer()}
        assert gym_core.evaluate(environment=Anything, input=[{"input": "2+3?"}], **settings).scored == 1
        return server.requests

    final = sent(gym_core.FinalItems)
    assert final == sent(list)
    assert len(set(map(repr, final))) == 5


def test_an_item_is_converted_once_and_forgotten_with_its_episode():
    converted = []

    def extend(messages, items):
        converted.extend(items)
        messages.extend(items)

    def play():
        EPISODE.set(EpisodeContext(EpisodeId("any", "id", 0, 0)))
        items = [*step(0), *step(1)]
        for number in range(2, 20):
            items += step(number)
            assert histories.convert(items) == items
        assert converted == items
        assert len(histories._last) == 1

    histories = history.ConversionCache(extend)
    contextvars.copy_context().run(play)
    assert not histories._last
