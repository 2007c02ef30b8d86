"""The rules of equality."""

import contextlib
import random
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given, strategies as st

from gym_plugins.environments.math.grading import checked_reference, compare, stated_answers
from gym_plugins.environments.math.values import OutOfSteps

# Each line is a reference, then answers.
EQUAL = r"""
42 | \color{red}{42} | \textcolor{blue}{42} | \Large 42 | forty-two | m+n = 40+2 = 42 | 42\ \mathrm{m/s^2} | 42 m²
42 | \textbf{(C) } 42 | \mathrm{(B)}\ 42 | (D) 42 | \texttt{42} | \bm{42} | \text{Tom has } 42 \text{ apples}
42 | 42\,\Omega | 42 Ω | 42 \text{ k}\Omega | 42\ \mu\text{F} | 42 \frac{\text{m}}{\text{s}^2} | 42 \text{ quarters}
42 | 42 \text{ m}\cdot\text{s}^{-1} | \pounds 42 | \text{USD } 42 | 3.5 dozen
1234567 | 12,34,567 | ₹12,34,567 | 12.34567 lakhs
2x + 1 | f'(x) = 2x + 1 | \frac{dy}{dx} = 1 + 2x
0.5 | \nicefrac{1}{2} | \mathbf{\frac{1}{2}} | |AB| = 0.5
1000 | 1e3 | 1,000 | 1{,}000 | 1,\!000 | 1\,000 | 1000.00 | \$1,000 | 10^3 | 1 \times 10^{3} | +1000 | 1 thousand
7 | \text{7} | \textbf{7} | \mathbf{7} | 007 | seven | x = 7 | 3 + 4 = 7 | 7 \text{ apples} | 7 apples | (7) | \boxed{7}
7 | 7^\circ | 7\text{ cm}^2 | 7cm | \text{7 days} | n = 3 + 4 = 7 | \sqrt{49} | 7\% | \text{Area} = 7 | 7 \text{ km/h}
7 | 7th | 7^{\text{th}} | 7 \text{ (dollars)}
-7 | -\$7 | \$-7 | - 7 | negative 7
\frac12 | 0.5 | .5 | 1/2 | \dfrac{2}{4} | ½ | 50\% | {1 \over 2} | 2^{-1} | \sin 30^\circ | \cos\frac{\pi}{3} | 1:2
\frac13 | 0.\overline{3} | \frac{1}{3} \approx 0.33
-\frac{13}{4} | -3\frac14 | -3 1/4 | \frac{-13}{4} | -3.25 | -3¼
25\% | 25 | 0.25 | \frac14 | 25 percent
6 | 2(3) | (2)(3) | 3! | \binom{4}{2} | 2\binom{3}{1} | 2 \times 3 | 2*3 | \log_2(64) | \log_{2} 64
2 | \sqrt{3+2\sqrt2} - \sqrt2 + 1 | \sqrt[3]{8} | \ln e^2 | (1+i)(1-i) | \sum_{n=0}^{\infty} \frac{1}{2^n}
\frac{\sqrt2}{2} | \frac{1}{\sqrt{2}} | sqrt(2)/2 | √2/2 | 0.5\sqrt{2} | 2^{-1/2}
\frac{1}{2^{81}} | 2^{-81} | \frac{1}{2 \cdot 2^{80}}
2\pi | 2 pi | 2π | \pi \cdot 2 | 2\pi \text{ cm}
2 + \frac{1}{\mathrm{e}} | 2 + e^{-1}
6 - 5i | -5i + 6 | 6 - 5\mathrm{i} | 6 + \frac{5}{i}
x^2 + x | x(x+1) | x² + x | x**2 + x | f(x) = x + x^2
ad - bc | da - cb
2xy | 2 yx
\cot x | \frac{\cos x}{\sin x} | \cot(x)
\sin^2 x | 1 - \cos^2(x)
x = 5 | 5 | x = 5.0
y = 2x + 3 | 2x + 3 | 2x - y + 3 = 0 | y = 3 + 2x | x = \frac{y-3}{2}
5x + 7y + 11 = 0 | -10x - 14y = 22
1, -2 | -2, 1 | x = 1 \text{ or } x = -2 | \{1, -2\} | 1 and -2 | x_1 = -2, x_2 = 1 | x \in \{-2, 1\}
\pm 315 | 315, -315 | ±315 | +/- 315
\frac{1 \pm \sqrt5}{2} | \frac{1-\sqrt5}{2}, \frac12 + \frac{\sqrt5}{2}
(1, 200) | (1,200) | \left( 1, 200 \right) | x = 1, y = 200 | (x, y) = (1, 200) | \begin{pmatrix} 1 \\ 200 \end{pmatrix}
x = 1, y = 2 | y = 2, x = 1 | (1, 2) | 1, 2
(1, 2), (3, 4) | (3,4), (1,2)
[3, 8) | 3 \le x < 8 | x \in [3,8) | 8 > x \geq 3 | [3.0, 2^3)
x > 2 | 2 < x | (2, \infty) | (2, +\infty) | 2x > 4 | \{x \in \mathbb{R} \mid x > 2\}
(-\infty, 2) \cup (3, \infty) | (3,\infty) \cup (-\infty,2) | x < 2 \text{ or } x > 3
\begin{pmatrix} 1 & 0 \\ 0 & 1/2 \end{pmatrix} | \begin{bmatrix} 1 & 0 \\ 0 & 0.5 \end{bmatrix}
\begin{pmatrix} x \\ y \end{pmatrix} | (x, y)
\emptyset | \varnothing | \{\}
\infty | +\infty | infinity
\text{Maria} | maria | \textbf{Maria}
\text{(C)} | C | (C) | \text{C} | \textbf{(C) } 42
\text{no solution} | No solution.
\text{4:30 p.m.} | 4:30 \text{ PM} | 4:30pm | 4:30
52_8 | 52_{8}
"""
DIFFERENT = r"""
42 | m+n = 41 = 42 | forty | 2m+n = 42
42 | 42 dozen | 42 \text{ dozen} | 42 thirds | 42 lakh | 42\mu | \text{at least } 42 | \text{(A) } 42 \text{ (B) } 43
\text{(A)} | \text{(B) } 3 | \text{(A) } 3 \text{ (B) } 4
x+y = 5 | 5
7 | 77 | -7 | 0.7 | 7.0000001 | 7x | 7i | 7\pi | 7! | 7 million | 7 \text{ or more} | \text{not } 7 | 7, 8 | 3 4 | 3(4)
7 | 8 = 7 | x > 7 | 2x = 7 | \pm 7 | 7_8 | (7, 7) | 7 squared | 7 ) 8 | 7 \text{ or 8} | \frac{7}{0} | 7 + | x \ne 7
7 | 7 \text{ thirds} | 7 abc | 7 \# 8 | 7 & 8 | 7 \\ 8 | 7 \ldots | 6 \approx 7 | 7 \to 8 | 7] | 7\foo
7 | \det\emptyset | \max\{\} | \floor(7, 8) | 2:3:4 + 1
0 | 5x - 2y + 9 = 0 | 10^{-400} | e^{-1000} | \sin(10^{-50}) | \emptyset | x - x = 1
\frac13 | 0.333333 | 0.3333333333333333
\sqrt2 | 1.414214 | \sqrt2 + 10^{-40}
10^{30} | 10^{30} + 1
\frac{\pi}{2^{80}} | \frac{\pi}{2^{81}}
\frac{x}{10^{30}} | \frac{x}{10^{31}} | 0
25\% | 2500 | 0.25\%
5 \text{ cm} | 5 \text{ meters}
4 \text{ p.m.} | 4 \text{ a.m.}
\$36 | 36^\circ | 36 \text{ cents}
4:30 | 2:15
52_8 | 52_9 | 52
x + 1 | y + 1 | X + 1 | x - 1
x | \sqrt{x^2}
x = 1 | y = 1 | 2x = 2
5x + 7y + 11 = 0 | 0 | 0 = 0 | x = x | 5x + 7y = 11 | 5x + 7y + 11
1, 2 | 1 | 1, 2, 3 | 1, 1 | 12 | (1, 2)
(1, 2) | (2, 1) | [1, 2] | 1, 2 | (1, 2, 3) | 1 | x = 2, y = 1
x = 1, y = 2 | x = 2, y = 1 | 2, 1
x > 2 | x \ge 2 | x < 2 | y > 2 | 2
(0, 2^{-80}) \cup (1, 2) | (0, 2^{-81}) \cup (1, 2) | (0, 2^{-80}] \cup (1, 2)
\begin{pmatrix} 1 & 2 \\ 3 & 4 \end{pmatrix} | \begin{pmatrix} 1 & 3 \\ 2 & 4 \end{pmatrix} | (1, 2, 3, 4)
\infty | -\infty | \frac{1}{0}
\text{east} | seat | \text{east or west} | \text{not east}
"""


def pairs(table):
    lines = [line.split(" | ") for line in table.strip().splitlines()]
    return [(reference, answer) for reference, *answers in lines for answer in answers]


def equal(reference, answer):
    return compare([answer], reference).is_right


@pytest.mark.parametrize(("reference", "answer"), [*pairs(EQUAL), ("-7", "\N{MINUS SIGN}7")])
def test_equal(reference, answer):
    assert equal(reference, answer)


@pytest.mark.parametrize(("reference", "answer"), pairs(DIFFERENT))
def test_different(reference, answer):
    assert not equal(reference, answer)


@pytest.mark.parametrize("line", Path(__file__).with_name("replies.txt").read_text(encoding="utf-8").splitlines())
def test_a_reply_to_a_question(line):
    """Each line is a model-labelled reward, a question, its reference and a reply."""
    reward, question, reference, reply = line.replace("⏎", "\n").split(" ¦ ")
    reference = checked_reference(reference)
    assert compare(stated_answers(reply, reference), reference, question).is_right == int(reward)


@given(st.fractions(max_denominator=10**6), st.integers(2, 50))
def test_equal_numbers_have_one_spelling(number, factor):
    top, bottom = number.numerator * factor, number.denominator * factor
    spellings = {compare([text], "x").answer for text in (f"{top}/{bottom}", rf"x = \dfrac{{{top:,}}}{{{bottom}}}")}
    assert [Fraction(spelling) for spelling in spellings] == [number]


def random_formula(dice, depth):
    """Return one formula as LaTeX and as plain text, in which the operands of sums and products have changed places."""
    if not depth:
        return (leaf := dice.choice([*"23579abx"])), leaf
    (a, c), (b, d) = random_formula(dice, depth - 1), random_formula(dice, dice.randrange(depth))
    forms = [
        (f"{a} + {b}", f"{d}+{c}"),
        (rf"{a} - \left({b}\right)", f"-({d}) + {c}"),
        (rf"\left({a}\right) \cdot ({b})", f"({d})*({c})"),
        (rf"\frac{{{a}}}{{1 + ({b})^2}}", f"({c})/(({d})**2+1)"),
        (rf"\sqrt{{1 + |{a}|}}", f"(abs({c}) + 1)^(1/2)"),
        (rf"\sin^2({a})", f"(1 - cos({c})^2)"),
    ]
    return dice.choice(forms)


def test_a_formula_equals_its_other_spelling_and_nothing_close_to_it():
    dice = random.Random(0)
    for _ in range(60):
        latex, plain = random_formula(dice, 3)
        assert equal(latex, plain), (latex, plain)
        assert not equal(latex, f"{plain} + 10^(-30)"), latex


PIECES = r"""
0 1 2 7 10 0.5 1,000 e999 x y n a f C e i A) (B) . , ; : = < > \le \ne \in \approx \equiv \mod + - * / ^ _ ! % ° ' | &
\\ $ ( ) [ ] { } \{ \} \frac \sqrt \sqrt[ \binom \text{ \bar \pm \mp \ldots \infty \pi \cup \setminus \mathbb{R}
\emptyset \quad \sin \log \max \gcd \det \Gamma \arcsin \exp \lfloor \rfloor \sum_{k=1}^ \prod_{i=1}^n \begin{pmatrix}
\end{pmatrix} \angle \begin{cases} \end{cases} or and for if where otherwise is yes cm million twenty negative ² ½ ٣
""".split()  # noqa: SIM905


def test_any_two_texts_can_be_compared():
    dice = random.Random(0)
    for _ in range(1500):
        answer, reference, question = (
            dice.choice(["", " "]).join(dice.choices(PIECES, k=dice.randrange(1, 9))) for _ in range(3)
        )
        graded = compare([answer], answer, question)
        assert graded.is_right or not graded.answer, answer
        assert compare([answer], reference, question).is_right in (True, False)


def test_a_degenerate_answer_is_wrong_or_out_of_steps():
    for piece in PIECES:
        for text in (piece * (1000 // len(piece)), f"2{piece}" * (1000 // (len(piece) + 1)), piece * 10_000):
            with contextlib.suppress(OutOfSteps):
                assert not compare([text], r"\sqrt{7} x", steps=2000).is_right
