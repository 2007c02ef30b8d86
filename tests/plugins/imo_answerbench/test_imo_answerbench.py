import collections
import json
from pathlib import Path

import pytest

import gym_core
from gym_core.testing import ScriptedModel
from gym_plugins.benchmarks.imo_answerbench.loading import load

SOURCE = "data/imo_answerbench/answerbench_v2.csv"

# For a problem's place in the file, a right answer in another form and a wrong one. They are model-labelled.
OTHER_FORMS = {
    1: (r"1 + \lfloor \log_2 a \rfloor", r"\lceil \log_2 a \rceil"),
    2: (r"g(x) = \pm 2x^3 + C", r"g(x) = 2x^3 + C"),
    5: (r"P(x) = x + 1 \text{ or } P(x) = -1", r"P(x) = x + 1"),
    16: (r"a < 0 \text{ or } a = \frac12", r"a \le 0 \text{ or } a = \frac12"),
    19: (r"P(x) = 2x^2 + C,\ C \in \mathbb{R}", r"P(x) = 2x^2"),
    23: (r"\text{all integers from } 1 \text{ to } 1235", r"1, 2, \ldots, 1234"),
    26: (r"(-\infty, -\frac83) \setminus \{-4\}", r"(-\infty, -\frac83)"),
    28: (r"g(x) = \frac{(2x)^k + (2x)^{-k}}{3},\ k > 0", r"g(x) = \frac{x^k + x^{-k}}{3},\ k > 0"),
    35: (r"Y(x) = \frac{c}{x} - x + d", r"Y(x) = \frac{c}{x} - x"),
    37: (r"c, v > 1 \text{ with } \log_v c \text{ rational}", r"c = v"),
    50: (r"n \equiv 1 \pmod 2", r"n \text{ even}"),
    52: (r"\mathbb{R} \setminus \{-3\}", r"\mathbb{R}"),
    64: (r"(0, 1)", r"(0, 1]"),
    68: (r"\text{all even positive integers}", r"\text{odd } n"),
    80: (r"n \equiv 3 \pmod 4", r"n = 4k + 1"),
    81: (r"\frac{2 + 2\cos(\pi/n)}{n}", r"\frac{4\cos^2(\pi/n)}{n}"),
    86: (r"2 \mid n \text{ or } 3 \mid n", r"n = 6k"),
    90: (r"\text{all odd positive integers}", r"\text{all positive integers}"),
    96: (r"\lfloor \frac{1 + \sqrt5}{2} n \rfloor", r"\lceil \frac{1 + \sqrt5}{2} n \rceil"),
    111: (r"\frac{((2k)!)^2}{(k!)^4}", r"\binom{2k}{k}"),
    151: (r"\frac{(2k)!}{2^k k!}", r"(2k-1)!"),
    158: (r"\text{the card with the empty set}", r"\text{any card}"),
    163: (r"\text{There are none}", r"\text{All positive integers}"),
    227: (r"180^\circ - 2\alpha", r"90^\circ - \alpha"),
    237: (r"a^2 - \frac{b^2}{3} = 1", r"a^2 + \frac{b^2}{3} = 1"),
    304: (r"\text{the set of all integers}", r"\mathbb{N}"),
    306: (r"\text{all primes}", r"n \text{ is not prime}"),
    308: (r"n = 1 \text{ or } n \text{ an odd prime}", r"\text{odd prime numbers}"),
    310: (r"n \ne 2", r"n \ge 3"),
    311: (r"n > 1", r"n \ge 1"),
    315: (r"g(x) = \lfloor x \rfloor,\ g(x) = \lceil x \rceil \text{ or } g \text{ constant}", r"g(x) = c"),
    332: (r"m = 1 \text{ or } m \text{ prime}", r"m \text{ is prime}"),
    333: (r"2^k \text{ for } k \ge 0", r"\text{All powers of 3}"),
    336: (r"n \equiv 3 \pmod 4", r"4k + 1"),
    346: (r"k \equiv 2 \pmod 7", r"k = 7m + 1"),
    347: (r"ab \le e^3", r"ab < e^3"),
    353: (r"1, 4, 6 \text{ and the primes}", r"1, 4, 6"),
    360: (r"14k \text{ for integers } k \ne 0", r"\text{all multiples of 14}"),
    378: (r"n \ge 1", r"\text{All odd positive integers}"),
    380: (r"\emptyset", r"0"),
}


def tasks_of(shared):
    return list(load({"": shared / SOURCE}))


def run(gym, serve, shared, replies):
    """Grade a reply to each of the 400 problems, with a judge that accepts none."""
    judge = serve(lambda _: {"choices": [{"message": {"content": "[[INCORRECT]]"}, "finish_reason": "stop"}]})
    Path("replies.jsonl").write_text("".join(json.dumps({"response": one}) + "\n" for one in replies))
    gym(
        *("eval", "run", "--benchmark", "imo_answerbench", "--source", shared / SOURCE, "--output", "out.jsonl"),
        *("--model-type", "replay", "--model", "replies.jsonl", "+model_options.match=order", "--judge-url", judge.url),
    )
    return sorted(gym_core.read_rollouts("out.jsonl"), key=lambda rollout: rollout.task_index), judge.requests


def test_the_row_with_a_missing_quote_is_repaired(shared):
    tasks = tasks_of(shared)
    assert list(collections.Counter(task["category"] for task in tasks).values()) == [100] * 4
    assert tasks[35]["answer"] == r"$Y(x)=A+\frac{B}{x}-x$"
    assert tasks[35]["question"].endswith(r"\]")


def test_every_reference_passes_by_the_rules(gym, serve, shared):
    rollouts, asked = run(
        gym, serve, shared, [rf"\boxed{{{one['answer'].replace('$', '')}}}" for one in tasks_of(shared)]
    )
    assert [rollout.reward for rollout in rollouts] == [1] * 400
    assert asked == []


@pytest.mark.parametrize(("form", "passed", "judged"), [(0, 20, 20), (1, 0, 40)], ids=["right", "wrong"])
def test_the_judge_gets_what_the_rules_do_not_accept(gym, serve, shared, form, passed, judged):
    replies = [rf"\boxed{{{OTHER_FORMS[place][form]}}}" if place in OTHER_FORMS else "" for place in range(400)]
    rollouts, asked = run(gym, serve, shared, replies)
    assert (sum(rollout.reward for rollout in rollouts), len(asked)) == (passed, judged)


@pytest.mark.parametrize(
    ("answer", "reply", "is_judged"),
    [
        ("25", r"\boxed{24}", False),
        (r"$\frac{1}{2}$", r"\boxed{0.49}", False),
        ("25", r"\boxed{\text{the square of five}}", True),
        ("25", "The answer is 24.", True),
        ("All powers of 2", r"\boxed{2^k}", True),
    ],
)
def test_only_a_plainly_wrong_answer_skips_the_judge(play, answer, reply, is_judged):
    judge = ScriptedModel("[[CORRECT]]")
    rollout = play("olympiad", reply, task={"question": "Which?", "answer": answer}, models={"judge": judge})
    assert (rollout.reward, len(judge.requests), rollout.verdict.details["right_by_rules"]) == (*[is_judged] * 2, False)


def test_a_run_without_a_judge_is_refused(gym, shared, saying):
    done = gym("eval", "run", "--benchmark", "imo_answerbench", "--source", shared / SOURCE, *saying("3"), status=None)
    assert done.returncode and "--judge-url" in done.stderr
