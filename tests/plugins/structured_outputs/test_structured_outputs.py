import json

import pytest

import gym_core
from gym_core import Response, ToolCall
from gym_core.testing import ScriptedModel, call
from gym_plugins.environments.structured_outputs.grading import grade
from gym_plugins.environments.structured_outputs.preset import Preset

NAME = "structured_outputs"
NOTE = {"type": "object", "properties": {"note": {"type": "string"}}}


def row(schema, **fields):
    return {"input": "Write it.", "schema": schema, **fields}


@pytest.mark.parametrize(
    ("format", "text", "schema", "error"),
    [
        ("json", 'Here:\n```json\n{"note": "a"}\n```\nDone.', NOTE, None),
        ("json", '{"note": "```json\\n1\\n```"}', NOTE, None),
        ("yaml", "note: |\n  ```yaml\n  - 1\n  ```", NOTE, None),
        ("yaml", "Sure\n```yml\nnote: a\n```", NOTE, None),
        ("json", '```json\n{"note": "a"}\n```\nOr rather:\n```json\n{"note": 1}\n```', NOTE, "validation_error"),
        ("json", '{"note": 1}\n{"note": "a"}', NOTE, "parse_error"),
        ("json", json.dumps(NOTE), NOTE, "validation_error"),
        ("json", "0.07", {"multipleOf": 0.01}, None),
        ("json", "0.075", {"multipleOf": 0.01}, "validation_error"),
        ("json", "1" + "0" * 400, {"multipleOf": 0.3}, "validation_error"),
        ("json", '"a$"', {"pattern": r"^[a$]\$$"}, None),
        ("json", '"a\\n"', {"pattern": "^a$"}, "validation_error"),
        ("json", "true", {"type": "integer"}, "validation_error"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_grading(format, text, schema, error):
    assert grade(text, format, schema, None, False).error_type == error


def test_an_answer_is_compared_as_json():
    assert grade("[1.0]", "json", {"type": "array"}, [1], False).error_type is None
    assert grade("[true]", "json", {"type": "array"}, [1], False).error_type == "wrong_value"


def test_the_model_sees_the_schema_once_and_not_the_answer(play):
    task = row(NOTE, format="yaml", answer="note: secret")
    rollout = play(NAME, "note: secret", task=task)
    (message,) = rollout.request.input
    assert rollout.reward == 1
    assert "YAML" in message["content"] and json.dumps(NOTE) in message["content"]
    assert "secret" not in message["content"]
    assert play(NAME, "", task=task | {"input": [message]}).request.input == [message]


def test_options(play):
    options = {"show_schema": False, "allow_fence": False}
    rollout = play(NAME, "```json\n{}\n```", task=row(NOTE), environment_options=options)
    assert rollout.request.input[0]["content"] == "Write it."
    assert rollout.verdict.details["error_type"] == "parse_error"
    assert (rollout.reward, rollout.verdict.details["extracted_answer"]) == (0, None)


def test_a_catastrophic_pattern_scores_as_wrong(play):
    task = row({"type": "string", "pattern": "^(a+)+$"})
    rollout = play(NAME, json.dumps("a" * 64 + "!"), task=task, environment_options={"timeout": 0.5})
    assert (rollout.reward, rollout.verdict.details["error_type"]) == (0, "too_costly")


def test_a_document_that_was_cut_short_is_wrong(play):
    reply = Response.of("note: It was a dark and", incomplete="max_output_tokens")
    assert play(NAME, reply, task=row(NOTE, format="yaml")).reward == 0


def test_an_older_draft_is_followed(play):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [{"$ref": "#/definitions/n"}]}
    task = row(schema | {"definitions": {"n": {"type": "integer"}}})
    assert [play(NAME, text, task=task).reward for text in ('[1, "a"]', '["a"]')] == [1, 0]


@pytest.mark.parametrize(
    ("task", "message"),
    [
        ({"input": "Write it."}, "schema"),
        (row(NOTE, format="ini"), "'toml'"),
        (row({"type": "array"}, format="toml"), "TOML document is an object"),
        (row({"type": "text"}), "not valid"),
        (row({"pattern": "("}), "not valid"),
        (row({"properties": {"a": {"$ref": "#/$defs/gone"}}}), "not inside the schema"),
        (row({"$ref": "#"}), "without end"),
        (row(NOTE, answer={"note": 1}), "does not fit the schema. At note"),
        (row(NOTE, answer="{"), "not JSON"),
    ],
)
def test_an_ungradable_row_is_refused(play, task, message):
    with pytest.raises(gym_core.GymError, match=message):
        play(NAME, "{}", task=task)


def test_a_remote_reference_is_refused_unfetched(play, serve):
    with pytest.raises(gym_core.GymError, match="nothing is fetched"):  # The server would answer with a valid schema.
        play(NAME, "{}", task=row({"$ref": f"{serve(dict).url}/schema.json"}))


def test_the_audit_finds_nothing(gym):
    gym("env", "audit", NAME)


@pytest.mark.parametrize(
    ("turn", "error"),
    [
        (call("save", value={"note": "a"}), None),
        (call("save", note="a"), "missing_tool_payload_key"),
        (call("other", value={"note": "a"}), "wrong_tool_name"),
        ([call("save", value={"note": "a"})] * 2, "multiple_tool_calls"),
        (ToolCall("save", "{"), "tool_arguments_parse_error"),
        ("Saved.", "missing_tool_call"),
    ],
)
def test_the_presets_tool_mode(play, turn, error):
    task = {"input": "Save it.", "schema_str": json.dumps(NOTE), "response_mode": "tool_call"}
    rollout = play(Preset, turn, task=task | {"tool_name": "save", "tool_payload_key": "value"}, agent="single_turn")
    assert (rollout.reward, rollout.verdict.details["error_type"]) == (error is None, error)


def test_the_preset_reports_a_mean_for_each_label():
    task = {"input": "Write it.", "schema_str": json.dumps(NOTE), "has_distractors": False}
    tasks = [task, task | {"schema_type": "yaml"}]
    summary = gym_core.evaluate(resources_server=NAME, input=tasks, model=ScriptedModel("note: a"))
    metrics = json.loads(summary.metrics_file.read_text())[0]["key_metrics"]
    assert [metrics[f"mean/reward_{label}"] for label in ("json", "yaml", "has_distractors_false")] == [0, 1, 0.5]


@pytest.mark.full
def test_the_preset_gives_nemo_gyms_rewards(nemo_gym_wheel):
    folder = nemo_gym_wheel / "resources_servers" / NAME / "data"
    path = folder / "example_rollouts.jsonl"
    recorded = list(gym_core.read_rows(path))
    # These rollouts hold no `schema_str`, but each prompt shows the schema's properties.
    tasks = [{"responses_create_params": one["responses_create_params"], "schema_str": shown(one)} for one in recorded]
    summary = gym_core.evaluate(resources_server=NAME, input=tasks, model_type="replay", model=str(path))
    rollouts = sorted(gym_core.read_rollouts(summary.output), key=lambda one: one.task_index)
    assert [one.reward for one in rollouts] == [one["reward"] for one in recorded]


def shown(rollout):
    prompt = "\n".join(one["content"] for one in rollout["responses_create_params"]["input"])
    return json.dumps({"type": "object", "properties": json.JSONDecoder().raw_decode(prompt, prompt.index('{"'))[0]})


@pytest.mark.full
def test_the_preset_takes_nemo_gyms_rows(nemo_gym_wheel):
    for path in (nemo_gym_wheel / "resources_servers" / NAME / "data").glob("*example.jsonl"):
        summary = gym_core.evaluate(resources_server=NAME, input=path, model=ScriptedModel("{"), output=path.name)
        assert (summary.failed, summary.mean_reward) == (0, 0)
