import base64

import pytest
from pydantic import SecretStr

from gym_core.masking import masked, scrub, secrets_in


@pytest.mark.parametrize(
    "name",
    """key api_key apiKey APIKEY x-api-key judge_api_key_2 hf_token accessToken client_secret db_password auth
    Authorization default_headers credentials""".split(),  # noqa: SIM905
)
def test_a_value_under_a_secret_name_is_masked(name):
    assert masked({"options": [{name: "abc"}]}, guess=True) == {"options": [{name: "****"}]}
    assert masked({"options": [{name: "sk-0123456789abcdef"}]}) == {"options": [{name: "****"}]}


@pytest.mark.parametrize("name", ["api_key", "x-api-key", "judge_api_key_2", "token", "db_password", "extra_headers"])
def test_an_option_with_a_listed_name_is_masked_whatever_it_holds(name):
    assert masked({name: "abc"}) == {name: "****"}


@pytest.mark.parametrize(
    "tree",
    [
        {"max_output_tokens": 100000, "tokenizer": "gpt2", "author": "Ann", "monkey": "rhesus"},
        {"answer_key": "solution", "prompt": "Give the solution", "eos_token": "<|end|>", "prompt_cache_key": "a"},
        {
            "secret_word": "Llanfairpwllgwyngyll",
            "secret": "banana",
            "door_key": "red",
            "think_token": "<|begin_think|>",
        },
        {"keys": {"red": "cellar"}, "table_headers": ["Name", "Age"], "secret_number": 123456},
        {"num_keys": 3, "use_auth": True, "api_key": None, "headers": {}},
        {"DoorKey": {"size": "medium"}, "guess_the_secret": {"requested": 8}},
        {"url": "http://localhost:8000/@team/v1?version=2", "contact": "ann@example.org"},
    ],
)
def test_what_only_looks_like_a_secret_stays(tree):
    assert masked(tree) == tree


def test_a_secret_is_masked_wherever_it_was_copied():
    tree = {"headers": {"X": "Bearer sk-1234"}, "token": 87654321, "a": SecretStr("hush-hush")}
    assert masked(tree | {"note": "sk-1234 87654321 hush-hush"}) == {
        **dict.fromkeys(tree, "****"),
        "note": "**** **** ****",
    }


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("http://ann:pw@localhost/v1", "http://****@localhost/v1"),
        ("http://ann:p@ss@localhost/v1", "http://****@localhost/v1"),
        ("http://ann:p/ss@localhost/v1", "http://****@localhost/v1"),
        ("http://token@localhost/v1", "http://****@localhost/v1"),
        (
            "http://localhost/v1?api-key=abc&v=2&X-Amz-Signature=f",
            "http://localhost/v1?api-key=****&v=2&X-Amz-Signature=****",
        ),
    ],
)
def test_a_url_loses_its_login_and_keys(url, shown):
    assert scrub(f"Cannot reach {url} now") == f"Cannot reach {shown} now"


def test_the_secrets_of_a_url_are_known_outside_it():
    secrets = list(secrets_in({"url": "http://ann:open%20sesame@localhost/?key=abcdef123"}))
    basic = base64.b64encode(b"ann:open sesame").decode()
    assert scrub(f"open sesame, abcdef123, Basic {basic}", secrets) == "****, ****, Basic ****"


def test_a_secret_that_holds_another_leaves_no_rest():
    assert scrub("sk-short-and-more", ["sk-short", "sk-short-and-more"]) == "****"


def test_placeholders_are_not_hunted_in_text(monkeypatch):
    monkeypatch.setenv("DB_PASSWORD", "postgres")
    monkeypatch.setenv("SEARCH_API_KEY", "0123456789abcdef")
    assert scrub("EMPTY postgres 0123456789abcdef", ["EMPTY"]) == "EMPTY postgres ****"


def test_a_dataset_s_version_is_no_host():
    for address in ("gitlab://my-sums@0.10.1/train.jsonl", "Kept gitlab://my-sums@1.0.0-rc1.", "gitlab://sums@0.0.1."):
        assert scrub(address) == address
    for host in ("10.0.10.5:80", "1.2.3.example.com"):
        assert scrub(f"https://the-token@{host}/") == f"https://****@{host}/"
