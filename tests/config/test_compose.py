import json
from pathlib import Path

import pytest
import yaml

from gym_core import Configuration, GymError
from gym_core.config.compose import compose, to_settings
from gym_core.errors import UsageError
from gym_core.roots import search_roots

SWAP = """
template: {responses_api_agents: {new: {resources_server: {name: '???'}}}}
a_agent: {responses_api_agents: {old: {resources_server: {name: a}}}}
"""


def chained(value, length):
    return "k0: x\n" + "".join(f"k{n + 1}: {value.format(n)}\n" for n in range(length))


def write(**files):
    for name, text in files.items():
        Path(f"{name}.yaml").write_text(text, encoding="utf-8")


def settings(*overrides, config="", search=(), **given):
    """`config` has a letter for each file."""
    return to_settings(compose([f"{name}.yaml" for name in config], overrides, given, search_roots(search)))


def test_each_layer_wins_over_those_below():
    write(env="{limit: 1, num_repeats: 1, max_steps: 1, concurrency: 1, max_episode_tokens: 1}")
    write(a="{limit: 2, num_repeats: 2, max_steps: 2, concurrency: 2}", b="{limit: 3, num_repeats: 3, max_steps: 3}")
    found = settings("+limit=4", "+num_repeats=4", config="ab", limit=5)
    values = [found.max_episode_tokens, found.concurrency, found.max_steps, found.num_repeats, found.limit]
    assert values == [1, 2, 3, 4, 5]


def test_mappings_merge_and_lists_are_replaced():
    write(a="model_options: {body: {x: 1, stop: [a, b]}, bias: {7: -1}}", b="model_options: {body: {stop: [c]}}")
    found = settings("+model_options.body.y=2", config="ab", model_options={"bias": {8: -2}})
    assert found.model_options == {"body": {"x": 1, "y": 2, "stop": ["c"]}, "bias": {7: -1, 8: -2}}


def test_an_override_reaches_into_a_list_and_removes_only_what_is_there():
    write(a="{model: m, model_options: {stop: [a, b, {c: 1}]}}")
    found = settings("model_options.stop.2.c=2", "~model_options.stop.0", "~model.x", "~absent.x", config="a")
    assert (found.model, found.model_options) == ("m", {"stop": ["b", {"c": 2}]})


@pytest.mark.parametrize("defaults", ["{}", "${oc.dict.values:model}"])
def test_a_plugins_file_with_bad_defaults_is_one_message(defaults):
    write(a=f"defaults: {defaults}")
    with pytest.raises(GymError, match=r"a\.yaml: cannot follow its defaults"):
        Configuration("a.yaml")


def test_a_key_is_one_setting_under_both_its_names():
    write(a="{policy_model_name: a, concurrency: 1, temperature: 1, responses_create_params: {top_p: 0.5}}")
    found = settings("+num_samples_in_parallel=2", "+responses_create_params.temperature=0", config="a", model="b")
    assert (found.model, found.concurrency, found.responses_create_params) == ("b", 2, {"temperature": 0, "top_p": 0.5})


@pytest.mark.parametrize(
    ("config", "expected"),
    [("a", (2, 1)), ("ab", (2, 3)), ("ba", (2, 3)), ("az", (1, 1)), ("c", (2, 3)), ("y", (7, 9))],
)
def test_a_file_wins_over_its_includes_and_a_later_one_over_an_earlier(config, expected):
    write(
        z="{limit: 1, max_steps: 1}", a="{config_paths: [z.yaml], limit: 2}", b="{config_paths: z.yaml, max_steps: 3}"
    )
    write(c="config_paths: [a.yaml, b.yaml]", y="{config_paths: [x.yaml], limit: 7}")
    write(x="{config_paths: [y.yaml], limit: 8, max_steps: 9}")
    found = settings(config=config)
    assert (found.limit, found.max_steps) == expected


def test_env_yaml_names_configs_only_when_nothing_else_does():
    write(a="limit: 1", b="max_steps: 2", env="config_paths: [a.yaml]")
    assert settings().limit == 1
    assert settings(config="b").limit is settings("+config_paths=[b.yaml]").limit is None


def test_files_come_from_the_first_root_that_has_them(monkeypatch):
    Path("first").mkdir()
    Path("extra").mkdir()
    monkeypatch.setenv("NEMO_GYM_EXTRA_ROOTS", "extra")
    write(**{"first/a": "limit: 1", "extra/a": "limit: 2", "extra/env": "max_steps: 2"}, env="concurrency: 3")
    found = settings(config="a", search=["first"])
    assert (found.limit, found.max_steps, found.concurrency) == (1, 2, 256)


def test_interpolation_sees_the_merged_values(monkeypatch):
    monkeypatch.setenv("PORT", "81")
    write(
        a="""
        size: 1
        limit: ${size}
        model_url: http://localhost:${oc.env:PORT}/${oc.env:NO_SUCH_VARIABLE,v1}
        output: ${policy_model_name}-${temperature}.jsonl
        split: \\${kept}
        """
    )
    found = settings("size=7", config="a", model="m", temperature=0.5, source="${literal}")
    assert (found.limit, found.model_url, found.output) == (7, ["http://localhost:81/v1"], Path("m-0.5.jsonl"))
    assert (found.split, found.source) == ("${kept}", "${literal}")


def test_all_missing_values_are_listed_until_they_are_given():
    write(a="model: ???\nmodel_options:\n  seed: ???", b="model: m")
    with pytest.raises(GymError, match=r"still \?\?\?: model, model_options\.seed\."):
        settings(config="a")
    assert settings("model_options.seed=1", config="ba").model == "m"


@pytest.mark.parametrize(
    ("override", "key", "expected"),
    [
        ("limit=3", "limit", 3),
        ("++limit=3", "limit", 3),
        ("~limit", "limit", None),
        ("+max_steps=null", "max_steps", None),
        ("+concurrency=null", "concurrency", 256),
        ("+resume_from_cache=true", "resume", True),
        ("+model=7", "model", "7"),
        ("+model='a b, c=d'", "model", "a b, c=d"),
        (
            "+policy_base_url=[http://localhost:1/v1,http://localhost:2]",
            "model_url",
            ["http://localhost:1/v1", "http://localhost:2"],
        ),
        ("+agent_options={a:{b:[1,'x y']},c:1e-3}", "agent_options", {"a": {"b": [1, "x y"]}, "c": 0.001}),
    ],
)
def test_hydras_override_forms(override, key, expected):
    write(a="{limit: 1, concurrency: 1}")
    assert getattr(settings(override, config="a"), key) == expected


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+num_repeat=2", "Unknown setting 'num_repeat'.*Did you mean 'num_repeats'"),
        ("+temprature=1", "Did you mean 'temperature'"),
        ("+policy_base_ur=x", "Did you mean 'policy_base_url'"),
        ("+limit=0", "'limit': should be greater than or equal to 1"),
        ("+limit=true", "'limit': should be a number"),
        ("+subsets=a,b", r"Write a list as '\+subsets=\[a,b\]'"),
        ("+model=a(b", "in quotes"),
        ("limit", "An override has the form"),
        ("+model@v1=m", "has an @"),
        pytest.param("+" + "a." * 2000 + "b=1", "more than 50 levels", id="deep"),
        ("+count_missing_rollouts_as_zero=true", "a failure is never scored as 0"),
        ("+x.resources_servers.y.port=1", "no such instance"),
    ],
)
def test_a_bad_override_is_a_usage_error(override, message):
    with pytest.raises(UsageError, match=message):
        settings(override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("limt: 1", r"'limt' in a\.yaml\. Did you mean 'limit'"),
        ("limit: 1\nlimit: 2", r"a\.yaml, line 2: .*duplicate key"),
        ("limit: !!int many", r"a\.yaml: not valid YAML"),
        ("null: 1", r"a\.yaml: not valid YAML"),
        ("model: a\npolicy_model_name: b", r"are one setting, and a\.yaml has both"),
        ("model: ${nowhere}", "Cannot resolve 'model'.*nowhere"),
        ("model: ${split}\nsplit: ${model}", "Cannot resolve"),
        ("model: a${b", r"a\.yaml: cannot read the value of 'model'"),
        ("model_api_key: ${oc.env:NO_SUCH_VARIABLE}", "NO_SUCH_VARIABLE"),
        ("config_paths: [b.yaml]", r"config file b\.yaml does not exist"),
        pytest.param(f"config_paths: [{'x' * 300}/b.yaml]", "does not exist", id="long"),
        ("config_paths: [~no-such-user/b.yaml]", "does not exist"),
        ("limit: !!int ''", "does not fit the !!tag"),
        ("!!binary ''", "should hold lines"),
        pytest.param(f"{SWAP}agent_map: 1", "'agent_map' should be a mapping", id="map"),
        pytest.param(f"{SWAP}a_new: 1", "'a_new' should be a mapping", id="renamed"),
        pytest.param(chained("'" + "${{k{0}}}" * 10 + "'", 9), "the limit. The last: 'k5'", id="texts"),
        pytest.param(chained("[" + "'${{..k{0}}}', " * 10 + "]", 9), "the limit", id="lists"),
        pytest.param(chained("${{k{0}}}", 500), "the limit", id="chain"),
    ],
)
def test_a_bad_config_is_one_message(text, message):
    write(a=text)
    with pytest.raises(GymError, match=message):
        settings(config="a")


@pytest.mark.parametrize("text", ["", "---\n", "# Nothing yet\n", "''", "_scratch: 1"])
def test_a_config_may_set_nothing(text):
    write(a=text)
    assert settings(config="a") == settings()


def test_nemo_gyms_machinery_is_accepted_and_named(caplog):
    caplog.set_level("INFO")
    write(a="{uv_cache_dir: x, token_id_capture: {}, count_missing_rollouts_as_zero: false}")
    assert settings(config="a") == settings()
    assert "no effect here: uv_cache_dir, token_id_capture" in caplog.text


def test_env_yaml_may_hold_anything_and_a_near_miss_is_a_warning(caplog):
    write(env="{judge_base_url: x, search_api_key: y, policy_modelname: z, policy_api_key: 12345678}")
    assert settings().model_api_key.get_secret_value() == "12345678"
    assert caplog.messages == ["Unknown setting 'policy_modelname' in env.yaml. Did you mean 'policy_model_name'?"]


def test_env_resolve_prints_the_merged_settings(gym):
    write(a="model: café\noutput: ${model}.jsonl\nlimt: 1", env="policy_api_key: sk-123456")
    expected = {"model": "café", "output": "café.jsonl", "limt": 1, "policy_api_key": "****", "max_steps": 2}
    done = gym("env", "resolve", "--config", "a.yaml", "+max_steps=2")
    assert yaml.safe_load(done.stdout) == expected
    assert "Did you mean 'limit'" in done.stderr
    assert json.loads(gym("env", "resolve", "--json", "--config", "a.yaml", "+max_steps=2").stdout) == expected


def test_a_named_file_wins_over_env_yaml_for_our_settings():
    write(env="{policy_model_name: env, limit: 1, max_steps: 1, top_p: 0.1, model_options: {a: 1, b: 1}, shard: 0/2}")
    write(a="{config_paths: b.yaml, model: file, limit: 2, top_p: 0.2, model_options: {a: 2}, shard: '???'}")
    write(b="max_steps: 2")
    for found in (settings(config="a"), settings("+config_paths=[a.yaml]")):
        assert (found.model, found.limit, found.max_steps, found.shard) == ("file", 2, 2, "0/2")
        assert (found.responses_create_params, found.model_options) == ({"top_p": 0.2}, {"a": 2, "b": 1})
    assert settings("+limit=3", config="a").limit == 3


def test_env_yaml_wins_for_nemo_gyms_variables():
    write(env="{policy_model_name: env, policy_base_url: 'http://env', judge_model: env, steps: 7}")
    block = "judge: {responses_api_models: {vllm_model: {entrypoint: app.py, model: '${judge_model}'}}}"
    write(a=f"policy_model_name: file\nmodel_url: ${{policy_base_url}}\njudge_model: file\n{block}")
    write(b="{steps: 1, max_steps: '${steps}'}", c="judge_model: file")
    found = settings(config="ab")
    assert (found.model, found.model_url, found.judge_model, found.max_steps) == ("env", ["http://env"], "env", 7)
    assert settings(config="c").judge_model == "file"


def test_env_yaml_wins_over_the_files_that_it_names():
    write(a="limit: 1", env="{config_paths: [a.yaml], limit: 2}")
    assert settings().limit == 2
