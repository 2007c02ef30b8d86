import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

ROW = {"responses_create_params": {"input": "Count."}, "target": 3}
EPISODE = {"rollout_id": "0-0"}


def said(text):
    return {"output": [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]}]}


def called(name, arguments, output=None):
    items = [{"type": "function_call", "call_id": "c", "name": name, "arguments": json.dumps(arguments)}]
    return {"output": items + ([{"type": "function_call_output", "call_id": "c", "output": output}] if output else [])}


@pytest.fixture
def counter(shop, start):
    return start(environment="counter", environment_options={"api_key": "sk-very-secret-value"})


def test_a_cookie_keeps_each_session_apart_and_verify_closes_it(counter, closings):
    first, second = counter.client("counter"), counter.client("counter")
    assert first.post("/seed_session", json=ROW).json() == second.post("/seed_session", json=ROW).json() == {}
    assert first.post("/add", json={"amount": 3}).json() == {"count": 3}
    assert second.post("/ng-rollout/0-1/add", json={"amount": 1}).json() == {"count": 1}
    stale = dict(first.cookies)
    replies = [one.post("/verify", json=ROW | {"response": said("")}).json() for one in (first, second)]
    assert [(one["reward"], one["count"]) for one in replies] == [(1, 3), (0, 1)]
    assert closings() == 2
    assert httpx.post(f"{counter.urls['counter']}/add", json={"amount": 1}, cookies=stale).status_code == 410


def test_a_wrong_call_is_the_models_and_a_crash_never_ends_in_a_reward(counter, closings):
    client = counter.client("counter")
    assert client.post("/add", json={"amount": 1}).status_code == 409
    client.post("/seed_session", json=ROW)
    assert (reply := client.post("/nothing", json={})).json() == {"detail": "Not Found"} and reply.status_code == 404
    assert (reply := client.post("/add", json={"amount": -1})).json() == {"error": "Only upwards."}
    assert reply.status_code == client.post("/add", json={"amount": "many"}).status_code == 422
    assert client.post("/special", json={"what": "pid"}).text.isdigit()
    raised = client.post("/special", json={"what": "raise"})
    assert (raised.status_code, raised.json()) == (422, {"error": "KeyError: 'no city for ****'"})
    crashed = client.post("/special", json={"what": "crash"})
    graded = client.post("/verify", json=ROW | {"response": said("")})
    assert crashed.status_code == graded.status_code == 500
    assert graded.json() == "counter failed in tool: ConnectionError: broken with ****"
    assert closings() == 1
    client.post("/close")
    assert client.post("/verify", json=ROW | {"response": said("")}).status_code == 410


def test_state_from_setup_alone_is_never_graded_in_another_session(shop, start):
    url = start(environment="dice").urls["dice"]
    assert httpx.get(f"{url}/reverify_mode").json() == "unknown"
    assert httpx.post(f"{url}/verify", json={"response": said("6")}, cookies={"Dice___dice": "old"}).status_code == 410


def test_a_move_counts_for_an_agent_that_only_seeds_and_verifies(start):
    client, row = start(environment="wordle").client("wordle"), {"seed": 1, "secret": "owner"}
    client.post("/seed_session", json=row)
    assert client.post("/verify", json=row | {"response": said("<action>owner</action>")}).json()["reward"] == 1


def test_abandoned_sessions_give_way_at_the_limit(shop, start):
    running = start(environment=["counter", "calculator"], max_sessions=2)
    client = running.client("counter")
    assert [client.post("/reset", json=ROW).status_code for _ in range(4)] == [200] * 4
    replies = [httpx.post(f"{running.urls['calculator']}/calculate", json={"expression": "1+1"}) for _ in range(4)]
    assert [one.text for one in replies] == ["2"] * 4


def test_a_placement_does_not_change_the_routes(shop, start, model):
    running = start(environment=["counter", "calculator"], placement="process", model_url=model.url)
    client = running.client("counter")
    assert "/add" in client.get("/openapi.json").json()["paths"]
    client.post("/seed_session", json=ROW)
    assert [client.post("/add", json={"amount": n}).status_code for n in (3, -1)] == [200, 422]
    assert client.post("/verify", json=ROW | {"response": said("")}).json()["reward"] == 1
    assert running.client("calculator_simple_agent").post("/v1/responses", json={"input": "x"}).status_code == 200
    bare = running.client("calculator")
    assert bare.post("/calculate", json={"expression": "1+1"}).text == "2"
    assert bare.post("/verify", json={"input": "1+1?", "answer": 2, "response": said("2")}).json()["reward"] == 1


def test_a_model_that_names_verify_as_its_tool_learns_nothing(counter):
    client = counter.client("counter")
    client.post("/seed_session", json=ROW)
    assert client.post("/verify", json={"response": said("")}).status_code == 409
    assert client.post("/verify", json={"target": 0, "response": said("")}).status_code == 409
    assert client.post("/add", json={"amount": 3}).json() == {"count": 3}


def test_verify_without_a_session_replays_the_calls_or_refuses(counter):
    client = counter.client("counter")
    assert client.get("/reverify_mode").json() == "unknown"
    honest = client.post("/verify", json=ROW | {"response": called("add", {"amount": 3}, '{"count":3}')})
    assert honest.json()["reward"] == 1
    other = client.post("/verify", json=ROW | {"response": called("add", {"amount": 3}, '{"count":9}')})
    assert other.status_code == 409 and "in turn 1, add now gives" in other.text


def test_a_masked_verdict_has_both_forms(counter):
    reply = counter.client("counter").post("/verify", json=ROW | {"mask": True, "response": said("")}).json()
    assert reply["mask_sample"] is reply["instance_config"]["mask_sample"] is True


@pytest.mark.parametrize(
    ("path", "content", "words"),
    [
        ("/seed_session", "{", "not usable JSON"),
        ("/seed_session", "[]", "valid dictionary"),
        ("/seed_session", '{"input": "x"}', "'target' is missing"),
        ("/seed_session", '{"x":' + "[" * 200 + "]" * 200 + "}", "nested"),
        ("/verify", json.dumps(ROW), "Field required"),
        ("/verify", json.dumps(ROW | {"response": {"output": [{"role": "assistant", "content": 5}]}}), "valid string"),
        ("/aggregate_metrics", '{"verify_responses": [{}]}', "Field required"),
    ],
)
def test_a_bad_body_is_a_422_that_says_why(counter, path, content, words):
    reply = counter.client("counter").post(path, content=content)
    assert reply.status_code == 422 and words in reply.json()["detail"][0]["msg"]


def test_a_field_that_an_environment_without_a_schema_misses_is_the_callers_fault(shop, start):
    client = start(environment="loose").client("loose")
    assert client.get("/reverify_mode").json() == "stateless"
    assert client.post("/seed_session", json={}).status_code == 200
    assert client.post("/verify", json={"input": "x", "answer": "a", "response": said("a")}).json()["reward"] == 1
    assert client.post("/verify", json={"input": "x", "response": said("a")}).status_code == 422


def test_a_judge_without_a_verdict_is_reported_as_nemo_gym_does(shop, start, model):
    running = start(environment="judged", judge_url=model.url, model_url=model.url)
    client = running.client("judged")
    assert client.post("/verify", json={"input": "x", "response": said("yes")}).json()["reward"] == 1
    for reply in (
        client.post("/verify", json={"input": "x", "response": said("perhaps")}),
        running.client("judged_simple_agent").post("/run", json={"input": "perhaps"}),
    ):
        assert reply.json()["_ng_failure_class"] == reply.json()["failure_kind"] == "judge_failed"
        assert reply.json()["mask_sample"] is True


def test_typed_sessions_are_idempotent_and_stay_closed(counter, closings):
    ids = {"resources_session_id": "s1", "episode_id": EPISODE}
    seed = ids | {"task_id": {"taskset": "t", "task_id": "1"}, "task_data": {"target": 2}}
    clients = [counter.client("counter") for _ in range(4)]
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda one: one.post("/seed_session", json=seed).json(), clients))
    assert replies == 4 * [{"resources_session_id": "s1", "resources_tools": None, "sandbox_access": None}]
    assert [one.post("/add", json={"amount": 1}).json()["count"] for one in clients] == [1, 2, 3, 4]
    assert clients[0].post("/seed_session", json=seed | {"episode_id": {"rollout_id": "9"}}).status_code == 409
    for _ in range(2):
        assert clients[0].post("/close_session", json=ids).json() == {"resources_session_id": "s1"}
    assert closings() == 1
    assert clients[0].post("/seed_session", json=seed).status_code == 409
    clients[0].post("/close_session", json=ids | {"resources_session_id": "early"})
    assert clients[0].post("/seed_session", json=seed | {"resources_session_id": "early"}).status_code == 409


def test_reset_and_step_play_a_game_and_run_tools(shop, start, closings):
    running = start(environment=["wordle", "counter"])
    game, row = running.client("wordle"), {"responses_create_params": {"input": "Play."}, "seed": 1}
    opening = game.post("/reset", json=row).json()["observation"]
    assert "five" in opening.lower() and "Play." not in opening
    steps = []
    while not (steps and (steps[-1]["terminated"] or steps[-1]["truncated"])):
        steps.append(game.post("/step", json=row | {"response": said("crane")}).json())
    assert all(one["observation"] for one in steps[:-1]) and len(steps) > 1
    assert game.post("/step", json=row | {"response": said("crane")}).status_code == 410

    counter = running.client("counter")
    assert counter.post("/reset", json=ROW).json()["observation"] is None
    step = counter.post("/step", json=ROW | {"response": called("add", {"amount": 3})}).json()
    assert (step["info"]["tool_outputs"][0]["output"], step["terminated"]) == ('{"count":3}', False)
    assert counter.post("/step", json=ROW | {"target": 0, "response": said("Done.")}).status_code == 409
    step = counter.post("/step", json=ROW | {"mask": True, "response": said("Done.")}).json()
    assert step["mask_sample"] is step["info"]["mask_sample"] is True
    assert (step["reward"], step["terminated"], closings()) == (1, True, 1)


def test_sessions_are_limited_expire_and_close_with_the_server(shop, start, eventually, closings):
    running = start(environment="counter", max_sessions=2, max_body_bytes=1000)
    replies = [running.client("counter").post("/seed_session", json=ROW) for _ in range(3)]
    assert [one.status_code for one in replies] == [200, 200, 429] and "+max_sessions" in replies[2].text
    assert 'gym_sessions_open{server="counter"} 2.0' in running.client().get("/metrics").text
    for body in (b" " * 1001, iter([b" " * 600] * 2)):
        large = running.client("counter").post("/seed_session", content=body)
        assert large.status_code == 413 and "1,000 bytes" in large.text
    running.helper.shutdown()
    assert closings() == 2

    client = start(environment="counter", session_idle_seconds=0.1).client("counter")
    client.post("/seed_session", json=ROW)
    eventually(lambda: closings() == 3)
    assert client.post("/verify", json=ROW | {"response": said("")}).status_code == 410


def test_a_client_that_hangs_up_has_its_session_closed(counter, eventually, closings):
    client = counter.client("counter")
    client.post("/seed_session", json=ROW)
    with pytest.raises(httpx.ReadTimeout):
        client.post("/special", json={"what": "hang"}, timeout=0.5)
    eventually(lambda: closings() == 1)


def test_the_official_mcp_client_lists_and_calls_tools_in_the_episodes_session(shop, start):
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    running = start(environment="counter", expose_tools_over_mcp=True)
    client = running.client("counter")
    access = client.post("/seed_session", json=ROW).json()["mcp"]
    url = running.urls["counter"] + access["url_path"]

    async def use(headers):
        async with (
            httpx2.AsyncClient(headers=headers) as http,
            Client(streamable_http_client(url, http_client=http)) as mcp,
        ):
            tools = {one.name: one.input_schema for one in (await mcp.list_tools()).tools}
            calls = [("add", {"amount": 3}), ("add", {"amount": -1}), ("verify", {})]
            return tools, [await mcp.call_tool(*call) for call in calls]

    tools, results = asyncio.run(use(access["headers"]))
    assert list(tools) == ["add", "special"] and tools["add"]["required"] == ["amount"]
    assert [(one.is_error, one.content[0].text[:13]) for one in results] == [
        (False, '{"count":3}'),
        (True, "Only upwards."),
        (True, "Unknown tool "),
    ]
    assert all(one.is_error for one in asyncio.run(use({}))[1])
    assert client.post("/verify", json=ROW | {"response": said("")}).json()["reward"] == 1
