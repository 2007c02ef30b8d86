import pytest
from hypothesis import given, strategies as st

from gym_core.answers import extract_code

CODE = "def double(n):\n    return 2 * n"


def test_reported_faults(cases):
    for case in cases("code_extract"):
        assert extract_code(case["model_text"]) == case["expected"], case["id"]


@pytest.mark.parametrize(
    "text",
    [
        "@",
        "```python\n@\n```",
        "```Py\n\n@\n\n```\n",
        "``` python title=a.py\n@\n```",
        "~~~python\n@\n~~~",
        "```\n@\n```",
        "Here it is: ```python\n@```\nDone.",
        "```python\n@",
        "@```",
        "@\n```\nThis doubles a number.",
        "@\n```\nTry it:\n```python\nprint(double(2))\n```",
        "Sure! Here is the function:\n\n@\n\nThis doubles a number.",
        "```python\ndef double(n): pass\n```\nBetter:\n```python\n@\n```",
        "```python\ndef double(n):\nLet me restart.\n```python\n@\n```",
        "```python\n@\n```\nUse:\n```python\nassert double(2) == 4\n```\nOutput:\n```\n4\n```",
        "```python\n@\n```\n```python\ndef test_it():\n    assert double(2) == 4\n```",
        "```python\n@\n```\n```bash\npython a.py\n```",
        "```python\n@\n```\n```python\n```",
        "```python\n@\n```\n```",
        "I put it between ``` marks.\n```python\n@\n```",
        "```python\n@\n```\nIt calls ```double(n)``` once.",
        "<think>```python\nx = 1\n```</think>\n@",
        "Sure.\n[BEGIN]\n@\n[DONE]\nthat doubles it",
        "[BEGIN]\n '@' \n[DONE]",
        "```python\n[BEGIN]\n@\n[DONE]\n```",
        "@\n[DONE]\n\nThe next task.\n[BEGIN]\ndef other(): pass\n[DONE]",
        "[BEGIN]\ndef double(n): pass\n[DONE]\nBetter:\n[BEGIN] @ [DONE]",
        "[PYTHON]\n@\n[/PYTHON]\nTry:\n```python\nassert double(2) == 4\n```",
        "\\begin{code}\n@\n\\end{code}",
        "python\n@\nThis function doubles a number.",
        "@\n\n>>> double(2)\n4",
    ],
)
def test_the_solution_is_found(text):
    assert extract_code(text.replace("@", CODE)) == CODE
    assert extract_code(text.replace("@", CODE).replace("\n", "\r\n")) == CODE


@pytest.mark.parametrize(
    "text", ["", "I don't know.", "```python\n```", "```java\nint x = 1;\n```", f"<think>```python\n{CODE}\n```"]
)
def test_no_code_gives_none(text):
    assert extract_code(text) is None


def test_indentation_is_the_codes_own():
    assert extract_code("```python\n    return 2 * n\n```") == "    return 2 * n"
    assert extract_code("1. Write:\n   ```python\n   if x:\n       y()\n   ```") == "if x:\n    y()"


@pytest.mark.parametrize("indent", ["    ", ""])
def test_a_fence_in_a_string_is_code(indent):
    code = f'def f():\n    """Use:\n{indent}```python\n{indent}f()\n{indent}```\n    """'
    assert extract_code(f"```python\n{code}\n```") == code


def test_a_marker_in_code_is_code():
    for code in ("x = [DONE]", "def f():\n    return [DONE]", 'x = """\n[DONE]\n"""', "[code] = f()\nprint(code)"):
        assert extract_code(f"```python\n{code}\n```") == code


def test_the_parts_of_a_program_are_joined():
    parts = ["import math", "def low(n):\n    return math.floor(n)", "def halve(n):\n    return low(n / 2)"]
    blocks = ["def unused(): pass", "def halve(n):\n    return low(n)", *parts]
    assert extract_code("\nThen:\n".join(f"```python\n{code}\n```" for code in blocks)) == "\n\n".join(parts)


def test_a_second_program_replaces_the_first():
    second = "def main():\n    print(2)\nmain()"
    assert extract_code(f"```python\ndef main():\n    print(1)\nmain()\n```\n```python\n{second}\n```") == second


@pytest.mark.parametrize(
    ("language", "text", "code"),
    [
        ("sql", "```sqlite\nSELECT 1\n```\nIt gives:\n```\n1\n```", "SELECT 1"),
        ("sql", "Run ```sql SELECT 1``` now.", "SELECT 1"),
        ("sql", "The query is:\nSelect a\nfrom t;\n\nIt lists them.", "Select a\nfrom t;"),
        ("sql", "No idea.", None),
        ("json", 'Here you go:\n{"a": 1}', '{"a": 1}'),
        ("json", '```json\n{"a": 1}\n```\n```python\nx = 1\n```', '{"a": 1}'),
        ("yaml", "a: 1\n", "a: 1"),
        ("yaml", "Here:\n```yml\na: 1\n```", "a: 1"),
        ("C++", "```cpp\nint x;\n```", "int x;"),
    ],
)
def test_other_languages(language, text, code):
    assert extract_code(text, language) == code


@given(st.text("abc =()\n:'#", max_size=60).map(str.strip).filter(bool))
def test_what_is_fenced_comes_back(code):
    assert extract_code(f"Here.\n```python\n{code}\n```\nDone.") == code
