import itertools
import json
import re
import runpy
from importlib.util import find_spec
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from gym_plugins.environments.reasoning.entries import generators, solution_of
from gym_plugins.environments.reasoning.preset import find_answer
from gym_plugins.environments.reasoning.rules import decide

pytestmark = pytest.mark.skipif(not find_spec("reasoning_gym"), reason="needs the extra `reasoning`")

PAYLOAD = "__import__('os').mkdir('owned')"


def solves(answer, entry):
    from gym_plugins.environments.reasoning import library

    decision = decide(answer, entry)
    return library.score(answer, entry, {}) == 1 if decision is None else decision


def entry(generator, answer, **metadata):
    return {"question": "", "answer": answer, "metadata": {"source_dataset": generator, **metadata}}


def test_the_manifest_is_current():
    script = runpy.run_path(Path(__file__).parents[3] / "plugins/gym_plugins/environments/reasoning/write_manifest.py")
    assert script["MANIFEST"].read_text() == script["manifest"](), (
        "run python plugins/gym_plugins/environments/reasoning/write_manifest.py"
    )


def test_every_module_that_evaluates_text_has_been_read():
    import reasoning_gym

    root = Path(reasoning_gym.__file__).parent
    evaluating = re.compile(r"(?<![\w.])(?:eval|exec)\(|sympify|parse_expr|parse_latex|lambdify")
    assert {path.stem for path in root.rglob("*.py") if evaluating.search(path.read_text())} == {
        *("binary_matrix", "n_queens", "spiral_matrix", "string_insertion"),  # The answer, by eval.
        *("countdown", "puzzle24", "polynomial_multiplication", "simple_integration", "intermediate_integration"),
        *("bitwise_arithmetic", "number_sorting"),  # The row.
        *("basic_arithmetic", "codeio", "generators_00_49", "generators_50_99"),  # Only in generating.
        "propositional_logic",  # A parser of its own, with the same name as SymPy's.
    }


def test_a_generator_with_few_questions_asks_each_once_and_in_one_split():
    from gym_plugins.environments.reasoning import producer

    splits, options = ("train", "validation", "test", "benchmark", "example"), {"min_value": 2, "max_value": 41}
    rows = [
        row for seed, split in enumerate(splits) for row in producer.rows("prime_factorization", options, seed, split)
    ]
    assert sorted(row["metadata"]["number"] for row in rows) == list(range(2, 42))
    with pytest.raises(SystemExit, match="none belongs to the split 'test'"):
        next(producer.rows("prime_factorization", {"min_value": 2, "max_value": 2}, 0, "test"))


@pytest.mark.parametrize("generator", generators())
def test_the_solution_passes_and_junk_does_not(generator):
    from gym_plugins.environments.reasoning import library, producer

    (row,) = itertools.islice(producer.rows(generator, {}, 0, "train"), 1)
    if generator not in ("boxnet", "rush_hour"):
        assert solves(solution_of(row), row)
    for junk in ("", "zq zq", "nan", "[" * 3000, "\ud800", PAYLOAD, row["question"]):
        assert not solves(junk, row)
    assert 0 <= library.score(PAYLOAD, row, {}) <= 1
    assert not Path("owned").exists()


HALF = {"simplified_numerator": 1, "simplified_denominator": 2}
BOXES = {"0.5_0.5": ["box_red", "target_red"]}
BOARD = "o" * 12 + "AAoooo" + "o" * 18


@pytest.mark.parametrize(
    ("row", "right", "wrong"),
    [
        (entry("gcd", "1200"), "1,200.0", "12000"),
        (entry("course_schedule", "True"), "true", "True or False"),
        (entry("rotate_matrix", "1 2\n3 4"), "1  2 \n\n3 4", "1 2 3 4"),
        (entry("knights_knaves", "Al is a sage, and Bo is a fool."), "Bo fool, Al sage", "Bo fool or Al sage"),
        (entry("fraction_simplification", "1/2", **HALF), "$\\frac{1}{2}$", "\\frac{1}{2} or 3"),
        (entry("fraction_simplification", "1/2", **HALF), "1 / 2", "\\frac{1}{2} \\frac{1}{3}"),
        (entry("syllogism", "Yes"), "yes.", "Yes/No"),
        (entry("advanced_geometry", "56.31°"), "56.315°", "56.32°"),
        (entry("advanced_geometry", "(2.667, -1.000)"), "(2.667,-1)", "(2.667, -1), (3, 4)"),
        (entry("complex_arithmetic", "2.0 - 19.0i", result=[2, -19]), "2-19i", "nan"),
        (entry("decimal_arithmetic", "-3.82297714386"), "-3.82297714385", "-3.823"),
        (entry("number_format", "248980761.47300002"), "2.48980761473e+08", "248980761.474"),
        (entry("word_sorting", "ant, bee"), "ant ,bee", "ant, bee, cow"),
        (entry("coin_flip", "0.3125"), "5/16", "0"),
        (entry("game_of_life_halting", "False"), "false", "True"),
        (entry("gsm_symbolic", "288"), "$288", "-288"),
        (entry("number_sorting", "['1.5', '2.0']"), "[1.5, 2]", "[1, 2]"),
        (entry("polynomial_equations", "-3.625, 0.0"), "0, -3.6250", "0, -3.625, 1"),
        (entry("puzzle24", "8*3*1*1", numbers=[3, 3, 8, 8]), "8/(3 - 8/3)", "6*4*1*1"),
        (entry("countdown", "2*2*2", numbers=[2, 2, 2], target=8), "(2 + 2)*2", "2**2*2"),
        (entry("bitwise_arithmetic", "0x10", problem=PAYLOAD), "16", "0x11"),
        (entry("polynomial_multiplication", "x**2 + x"), "x + x*x", "expand(x*(x + 1))"),
        (entry("simple_integration", "x**2 + C", integrand="2*x", variable="x"), "x*x + 1", "integrate(2*x, x)"),
        (
            entry("boxnet", None, initial_state=BOXES),
            json.dumps([{"Agent[0.5, 0.5]": "move(box_red, target_red)"}]),
            "[]",
        ),
        (entry("rush_hour", None, board_config=BOARD), "A+4", "A+1"),
    ],
)
def test_right_and_wrong_answers(row, right, wrong):
    assert (solves(right, row), solves(wrong, row)) == (True, False)


def test_a_list_keeps_the_partial_credit_of_the_library():
    from gym_plugins.environments.reasoning import library

    assert library.score("[1, 2]", entry("spiral_matrix", "1 2"), {}) == 0.1


def test_a_broken_row_is_not_a_wrong_answer():
    from gym_plugins.environments.reasoning import library

    with pytest.raises(KeyError):
        library.score("1", entry("calendar_arithmetic", "2"), {})


SHAPES = ["({} + {})", "{} - {}", "{}*{}", "{}/3", "-sin({})**2"]
formulas = st.recursive(
    st.sampled_from(["x", "2", "3", "E", "pi"]),
    lambda inner: st.builds(str.format, st.sampled_from(SHAPES), inner, inner),
    max_leaves=4,
)


@given(formulas)
def test_formulas_are_read_as_sympy_reads_them(text):
    import sympy

    from gym_plugins.environments.reasoning.formulas import read_formula

    assert read_formula(text) == sympy.parse_expr(text)


@given(st.lists(st.sampled_from(["<answer>", "</answer>", "\\boxed{", "}", "a", "b", " ", "\n"])).map("".join))
def test_the_preset_reads_tags_as_the_library_does(text):
    from reasoning_gym.utils import extract_answer

    if (tagged := extract_answer(text)) is not None:
        assert find_answer(text) == tagged


@given(st.text("0123456789+-*/() ,.[]'e"), st.sampled_from(["puzzle24", "coin_flip", "number_sorting", "game_of_life"]))
def test_the_rules_decide_any_text(text, generator):
    assert decide(text, entry(generator, "1", numbers=[1, 2, 3, 4])) in (True, False)
