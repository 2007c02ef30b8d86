from pathlib import Path

import pytest

from gym_core import GymError
from gym_core.yamlio import MAX_BYTES, read_yaml

LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 10}]\n" for n in range(1, 9))


def read(content):
    Path("f.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_yaml(Path("f.yaml"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", {}),
        ("---\n# nothing\n", {}),
        ("\ufeffa: café\r\nb: |\r\n  x\r\n  y\r\n", {"a": "café", "b": "x\ny\n"}),
        ("b: {c: &c {<<: {x: 1}, x: 2}}\nd: {<<: *c}", {"b": {"c": {"x": 2}}, "d": {"x": 2}}),
        ("a: ${price} ???", {"a": "${price} ???"}),
        ("a: &a {x: 1, y: 2}\nb: {<<: *a, y: 3}", {"a": {"x": 1, "y": 2}, "b": {"x": 1, "y": 3}}),
    ],
)
def test_text_is_read_literally(text, expected):
    assert read(text) == expected


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "utf-8-sig", "cp1252"])
def test_what_windows_saves_is_read(encoding):
    assert read("a: café €\r\nb: |\r\n  x\r\n".encode(encoding)) == {"a": "café €", "b": "x\n"}


REFUSED = {
    "line 3: not valid YAML: the key 'a' is there twice": "a: 1\nb: 2\na: 3",
    "line 2: not valid YAML: indent with spaces": "a:\n\tb: 1",
    "'key: value'": "- a\n- b",
    "a plain space after the colon": "a:\xa01",
    "code fence": "```yaml\na: 1\n```",
    "not UTF-8": "a: Сколько".encode("cp1251"),
    "month must be": "a: 2024-13-45",
    "50 levels": "a: " + "[" * 60 + "]" * 60,
    "(levels|depth)": "a: " + "[" * 50_000,
    "500,000 values": LAUGHS,
    "past the limits": "a: &a [*a]",
    "larger than 8 MB": "a: " + "x" * MAX_BYTES,
    "does not fit the !!tag": "a: !!bool maybe",
    "Remove the tag": "a: !!timestamp x",
    "expected a mapping node": "a: !!map [b]",
    "should hold lines": "!!set {a}",
    "needs quotes": "a: !!python/object/apply:os.getcwd []",
}


@pytest.mark.parametrize("message", REFUSED)
def test_a_bad_file_is_named_with_its_cause(message):
    with pytest.raises(GymError, match=rf"^f\.yaml.*{message}"):
        read(REFUSED[message])


@pytest.mark.parametrize("line", ['user:\xa0"Say: hi"', "\xa0\xa0user: hi", "user:\xa0hi\nmore: x"])
def test_a_no_break_space_is_named_unless_it_is_in_a_value(tmp_path, line):
    (path := tmp_path / "prompt.yaml").write_text("system: |\n  Question:\xa0one\n", encoding="utf-8")
    assert read_yaml(path) == {"system": "Question:\xa0one\n"}
    path.write_text(f"system: x\n{line}\n", encoding="utf-8")
    with pytest.raises(GymError, match="retype them as spaces"):
        read_yaml(path)
