r"""The grammar of one formula, from tokens to a tree.

    relation = sets (("=" | "<" | "\le" | "\in" | ...) sets)* ["\mod" sum]
    sets     = ratio (("\cup" | "\cap" | "\setminus") ratio)*
    ratio    = sum (":" sum)*
    sum      = product (("+" | "-") product)*
    product  = signed (["\cdot" | "/" | "\mod"] signed)*
    signed   = ("+" | "-")* atom ("^" argument | "!" | "°" | "%")*

The leaves are `number`, `symbol`, `constant`, `infinity`, `numbers` (such as the reals) and `ellipsis`. Arithmetic
is `add`, `negate`, `multiply`, `divide`, `power`, `degrees`, `percent`, `sum`, `product`, `call` for a known function,
and `apply` for any other. The rest are `relation`, `congruence`, `ratio`, `tuple` (also an interval), `matrix`, `row`,
`set`, `builder`, `union`, `intersection` and `without`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from itertools import pairwise

from gym_plugins.environments.math.tokens import FUNCTION, MARK, NUMBER, SYMBOL, Token, spell
from gym_plugins.environments.math.tree import Node, difference, literal, number, operation, size, substitute, symbol

RELATIONS = ("=", "<", ">", r"\le", r"\ge", r"\ne", r"\in", r"\notin", r"\equiv")
TRIGONOMETRIC = ("sin", "cos", "tan", "cot", "sec", "csc")

_MAX_DEPTH = 50
_SET_OPERATIONS = {r"\cup": "union", r"\cap": "intersection", r"\setminus": "without"}
_ACCENTS = (r"\bar", r"\vec", r"\hat", r"\dot", r"\ddot", r"\tilde", r"\angle")
_ROUNDINGS = {r"\lfloor": ("floor", r"\rfloor"), r"\lceil": ("ceil", r"\rceil")}
_STARTS = (
    *_ACCENTS,
    *_ROUNDINGS,
    "(",
    "[",
    "{",
    r"\frac",
    r"\sqrt",
    r"\binom",
    r"\sum",
    r"\prod",
    r"\ldots",
    r"\begin",
)
_DERIVATIVE = re.compile(
    r"\{(?:d|\\partial ?)(\^\{?\d\}?)?[^-+d]{0,12}\}\{(?:d|\\partial ?)\\?[A-Za-z]+(?(1)\^\{?\d\}?)\}"
)
_END = Token(MARK, "")
_ELLIPSIS = Node("ellipsis")


class Unreadable(ValueError):
    """The tokens are not a formula."""


def parse(tokens: Sequence[Token]) -> tuple[Node, str]:
    """Return the tree of a formula, and its LaTeX with every argument in braces. Raises `Unreadable`."""
    parser = _Parser(tokens)
    node = parser.relation()
    parser.expect("")
    level = [node]
    for _ in range(2 * _MAX_DEPTH):
        level = [part for one in level for part in one.parts]
        if not level:
            return node, spell(parser.tokens)
    raise Unreadable  # All that works on a tree is recursive.


class _Parser:
    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = list(tokens)
        self._position = self._depth = 0
        self._is_between_bars = False

    def peek(self, ahead: int = 0) -> Token:
        position = self._position + ahead
        return self.tokens[position] if position < len(self.tokens) else _END

    def take(self) -> Token:
        if (token := self.peek()) is _END:
            raise Unreadable
        self._position += 1
        return token

    def accept(self, *marks: str) -> str:
        """Take the next token if it is one of these marks, and return it. Otherwise return an empty text."""
        return self.take().text if self.peek().kind == MARK and self.peek().text in marks else ""

    def expect(self, mark: str) -> None:
        if self.peek().text != mark:
            raise Unreadable
        self._position += 1

    def relation(self) -> Node:
        sides, signs = [self._sets()], []
        while sign := self.accept(*RELATIONS):
            signs.append(sign)
            sides.append(self._sets(is_congruence=sign == r"\equiv"))
        if signs == [r"\equiv"]:
            is_bracketed = self.accept("(")
            self.expect(r"\mod")
            modulus = self._sum()
            if is_bracketed:
                self.expect(")")
            return operation("congruence", *sides, modulus)
        return Node("relation", tuple(sides), tuple(signs)) if signs else sides[0]

    def _sets(self, is_congruence: bool = False) -> Node:
        node = self._sum(takes_remainder=not is_congruence)
        if self.peek().text == ":":
            terms = [node]
            while self.accept(":"):
                terms.append(self._sum())
            return Node("ratio", tuple(terms))
        while sign := self.accept(*_SET_OPERATIONS):
            node = operation(_SET_OPERATIONS[sign], node, self._sum())
        return node

    def _sum(self, takes_remainder: bool = True) -> Node:
        terms = [self._product()]
        while self.peek().text in ("+", "-"):
            terms.append(self._product())
        node = _joined("add", terms)
        if takes_remainder and self.accept(r"\mod"):
            return Node("call", (node, self._product()), "mod")
        return node

    def _product(self) -> Node:
        is_negative = self._sign()
        factors = [self._power()]
        while True:
            if self.accept(r"\cdot"):
                factors.append(self._signed())
            elif self.accept("/"):
                top = _joined("multiply", factors)
                factors = [operation("divide", top, self._denominator(top))]
            elif self._starts_factor():
                factors.append(self._power())
            else:
                node = _joined("multiply", factors)
                return operation("negate", node) if is_negative else node

    def _denominator(self, top: Node) -> Node:
        r"""Read what follows a slash. `\pi/2n` divides by `2n`, but `1/2x` is half of `x`."""
        factors = [self._signed()]
        if top.kind == factors[0].kind == "number" and self.peek().text != r"\sqrt":
            return factors[0]
        while not self.peek().is_spaced and (self.peek().kind == SYMBOL or self.peek().text == r"\sqrt"):
            factors.append(self._power())
        return _joined("multiply", factors)

    def _starts_factor(self) -> bool:
        token, previous = self.peek(), self.peek(-1)
        if token.kind == NUMBER:  # Two numbers side by side are no product, unless the first is an exponent or index.
            return previous.kind != NUMBER
        if token.text == "|":
            return not self._is_between_bars
        if token.text == "(" and self.peek(1).text == r"\mod":
            return False
        return token.kind in (SYMBOL, FUNCTION) or (token.kind == MARK and token.text in _STARTS)

    def _sign(self) -> bool:
        """Take any signs, and return True if together they are a minus."""
        is_negative = False
        while sign := self.accept("+", "-"):
            is_negative ^= sign == "-"
        return is_negative

    def _signed(self) -> Node:
        return operation("negate", self._power()) if self._sign() else self._power()

    def _power(self) -> Node:
        node, depth = self._atom(), self._depth
        while mark := self.accept("^", "!", "°", "%"):
            self._descend()
            if mark == "^":
                node = operation("power", node, self._exponent())
            elif mark == "!":
                node = Node("call", (node,), "double factorial" if self.accept("!") else "factorial")
            else:
                node = operation("degrees" if mark == "°" else "percent", node)
        self._depth = depth
        return node

    def _exponent(self) -> Node:
        node = self._argument()
        if self.accept("^"):
            self._descend()
            return operation("power", node, self._exponent())
        return node

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > _MAX_DEPTH:
            raise Unreadable

    def _argument(self, is_one_digit: bool = False) -> Node:
        r"""Read the argument of a command, and put it in braces if it has none. `\frac12` has one digit in each."""
        token, start = self.peek(), self._position
        if token.text == "{":
            return self._atom()
        if is_one_digit and token.text.isdigit() and token.kind == NUMBER and token.text[1:]:
            self.tokens[start : start + 1] = [token._replace(text=token.text[0]), token._replace(text=token.text[1:])]
        is_negative = self._sign()
        if self.peek().kind == NUMBER:
            node = number(Fraction(self.take().text))
        elif self.peek().kind == SYMBOL:
            node = _leaf(self.take().text)
        else:
            node = self._atom()
        self.tokens[start : self._position] = [Token(MARK, "{"), *self.tokens[start : self._position], Token(MARK, "}")]
        self._position += 2
        return operation("negate", node) if is_negative else node

    def _atom(self) -> Node:
        self._descend()
        token = self.take()
        if token.kind == NUMBER:
            node = self._number(token.text)
        elif token.kind == SYMBOL:
            node = self._name(token.text)
        elif token.kind == FUNCTION:
            node = self._function(token.text)
        else:
            node = self._command(token.text)
        self._depth -= 1
        return node

    def _number(self, digits: str) -> Node:
        """Read a number, which may be a recurring decimal or the start of a mixed number."""
        value, places = Fraction(digits), len(digits.partition(".")[2])
        if "." in digits and self.accept(r"\bar", r"\dot"):
            period = self._raw_argument()
            if not (period.isdecimal() and digits.replace(".", "").isdecimal()):
                raise Unreadable
            return number(value + Fraction(int(period), (10 ** len(period) - 1) * 10**places))
        if self.peek().text == r"\ldots" and (repeat := re.fullmatch(r"\d*\.\d*?(\d{1,6}?)\1{2,}", digits[-40:])):
            self.take()
            return number(value + Fraction(int(repeat[1]), (10 ** len(repeat[1]) - 1) * 10**places))
        if digits.isdigit() and (part := self._proper_fraction()):
            return number(value + part)
        return number(value)

    def _proper_fraction(self) -> Fraction | None:
        """Take a fraction of whole numbers that is less than 1, if one comes next."""
        ahead = "".join(f" {token.text}" for token in self.tokens[self._position : self._position + 7]) + " "
        found = re.match(r" \\frac (?:\{ (\d+) \} \{ (\d+) \}|(\d) ?(\d)) | (\d+) / (\d+) ", ahead)
        if not found or self.peek(count := found[0].count(" ") - 1).text == "^":
            return None
        top, bottom = (int(one) for one in found.groups() if one)
        if not 0 < top < bottom:
            return None
        self._position += count
        return Fraction(top, bottom)

    def _name(self, name: str) -> Node:
        """Read a variable with its index and primes, or the use of a function that we do not know, such as `u(t)`."""
        while mark := self.accept("_", "'"):
            name += f"_{self._raw_argument()}" if mark == "_" else mark
        is_simple = self.peek(2).text == ")" and self.peek(1).kind in (SYMBOL, NUMBER) and name not in ("pi", "i")
        if self.peek().text == "(" and (is_simple or name in ("f", "F") or name.endswith("'") or self._has_comma()):
            arguments = self._atom()
            parts = arguments.parts if arguments.kind == "tuple" else (arguments,)
            if name == "C" and len(parts) == 2:
                return Node("call", parts, "binomial")
            return Node("apply", parts, name)
        return _leaf(name)

    def _has_comma(self) -> bool:
        """Return True if the brackets that open here hold a comma of their own."""
        depth = 0
        for token in self.tokens[self._position :]:
            depth += (token.text in ("(", "[", r"\{")) - (token.text in (")", "]", r"\}"))
            if depth == 0 or (depth == 1 and token.text == ","):
                return depth == 1
        return False

    def _raw_argument(self) -> str:
        """Read an argument that is only a name, such as an index, and return it without braces."""
        if not self.accept("{"):
            name = self.take()
            self.tokens[self._position - 1 : self._position] = [Token(MARK, "{"), name, Token(MARK, "}")]
            self._position += 2
            return name.text
        text, depth = "", 1
        while depth:
            token = self.take().text
            depth += (token == "{") - (token == "}")
            text += "" if token in ("{", "}") else token
        return text

    def _function(self, name: str) -> Node:
        base = self._argument() if name == "log" and self.accept("_") else None
        exponent = self._argument() if self.accept("^") else None
        if name == "log" and not base and self.peek(1).text == "(" and self.peek().text in ("2", "10"):
            base = number(int(self.take().text))
        if name == "Gamma" and self.peek().text != "(":
            return operation("power", symbol(name), exponent) if exponent else symbol(name)
        has_brackets = self.peek().text in ("(", "[", "{", r"\{")
        operand = self._atom() if has_brackets else self._bare_operand(name)
        parts = operand.parts if operand.kind in ("tuple", "set") and operand.parts else (operand,)
        if exponent and literal(exponent) == -1 and name in TRIGONOMETRIC:
            return Node("call", parts, f"arc{name}")
        node = Node("call", (*parts, base) if base else parts, name)
        return operation("power", node, exponent) if exponent else node

    def _bare_operand(self, function: str) -> Node:
        r"""Read the `2\omega t` of `\sin 2\omega t`. It ends at a sign, a dot, a bracket, `e^` or another function."""
        factors = [self._signed()]
        while self.peek().kind == SYMBOL and self.peek().text != "e":
            factors.append(self._power())
        node = _joined("multiply", factors)
        if function in TRIGONOMETRIC and factors[-1].value == "pi" and self.accept("/"):
            return operation("divide", node, self._denominator(node))
        return node

    def _command(self, mark: str) -> Node:
        if mark in ("(", "["):
            return self._brackets(mark)
        if mark == "{":
            return self._within("}", self._group)
        if mark == r"\{":
            return self._within(r"\}", self._set)
        if mark == "|":
            return Node("call", (self._within("|", self._sum),), "abs")
        if mark in _ROUNDINGS:
            return Node("call", (self._within(_ROUNDINGS[mark][1], self._sum),), _ROUNDINGS[mark][0])
        if mark in _ACCENTS:
            return self._name(f"{mark} {self._raw_argument()}")
        if mark == r"\frac":
            return self._fraction()
        if mark == r"\binom":
            return Node("call", (self._argument(True), self._argument(True)), "binomial")
        if mark == r"\sqrt":
            degree = self._within("]", self._sum) if self.accept("[") else number(2)
            return operation("power", self._argument(), operation("divide", number(1), degree))
        if mark in (r"\sum", r"\prod"):
            return self._series("sum" if mark == r"\sum" else "product")
        if mark == r"\begin":
            return self._matrix()
        if mark.startswith(r"\mathbb"):
            sign = self._raw_argument() if self.accept("^", "_") else ""
            return Node("numbers", (), mark[-1] + {">0": "+", "<0": "-"}.get(sign, sign))
        if leaf := {r"\infty": Node("infinity"), r"\emptyset": Node("set"), r"\ldots": _ELLIPSIS}.get(mark):
            return leaf
        raise Unreadable

    def _within(self, closing: str, read: Callable[[], Node]) -> Node:
        outer, self._is_between_bars = self._is_between_bars, closing == "|"
        node = read()
        self._is_between_bars = outer
        self.expect(closing)
        return node

    def _group(self) -> Node:
        node = self.relation()
        if self.accept(r"\over"):
            return operation("divide", node, self._sum())
        return Node("call", (node, self._sum()), "binomial") if self.accept(r"\choose") else node

    def _items(self, separator: str = ",") -> tuple[Node, ...]:
        items = [self.relation()]
        while self.accept(separator):
            items.append(self.relation())
        return tuple(items)

    def _brackets(self, opening: str) -> Node:
        """Read a value in brackets, a point, an interval, or a matrix such as `[1, 2; 3, 4]` or `[[1, 2], [3, 4]]`."""
        outer, self._is_between_bars = self._is_between_bars, False
        rows = [self._items()]
        while self.accept(";"):
            rows.append(self._items())
        self._is_between_bars = outer
        brackets = opening + self.accept(")", "]")
        if len(brackets) < 2:
            raise Unreadable
        if len(rows) == 1 and brackets == "[]" and all(one.value == "[]" and one.kind == "tuple" for one in rows[0]):
            rows = [one.parts for one in rows[0]]
        if len(rows) == 1 and len(rows[0]) == 1:
            if brackets not in ("()", "[]"):
                raise Unreadable
            return rows[0][0]
        return _matrix_of(rows, brackets)

    def _set(self) -> Node:
        if self.peek().text == r"\}":
            return Node("set")
        for position in range(self._position, len(self.tokens)):
            if self.tokens[position].text in (r"\{", r"\}"):
                break
            if self.tokens[position].text in (":", r"\mid", "|"):
                self.tokens[position] = Token(MARK, r"\mid")
                member = self.relation()
                self.expect(r"\mid")
                return operation("builder", member, self._conditions())
        return Node("set", self._items())

    def _conditions(self) -> Node:
        """Read relations that are joined by "or", and more tightly by "and" or a comma."""
        choices = [[self.relation()]]
        while self.peek().text in ("or", "and", ","):
            if self.take().text == "or":
                choices.append([])
            choices[-1].append(self.relation())
        return _joined("union", [_joined("intersection", relations) for relations in choices])

    def _fraction(self) -> Node:
        if _DERIVATIVE.match(spell(self.tokens[self._position : self._position + 24])):
            top, bottom = self._raw_argument(), self._raw_argument()
            return symbol(f"{top}/{bottom}")
        return operation("divide", self._argument(True), self._argument(True))

    def _series(self, kind: str) -> Node:
        self.expect("_")
        start = self._argument()
        if start.kind != "relation" or start.value != ("=",) or start.parts[0].kind not in ("symbol", "constant"):
            raise Unreadable
        self.expect("^")
        index, end, term = start.parts[0], self._argument(), self._product()
        if size(term) > 200:
            raise Unreadable
        term = substitute(term, {index: symbol(index.value)})
        return Node(kind, (start.parts[1], end, term), index.value)

    def _matrix(self) -> Node:
        name = self.take().text
        if name not in ("pmatrix", "bmatrix", "vmatrix", "matrix", "smallmatrix", "array"):
            raise Unreadable
        rows = [self._items("&")]
        while self.accept("\\\\") and self.peek().text != r"\end":
            rows.append(self._items("&"))
        self.expect(r"\end")
        self.expect(name)
        matrix = _matrix_of(rows, "vector")
        return Node("call", (matrix,), "det") if name == "vmatrix" else matrix


def _leaf(name: str) -> Node:
    return Node("constant", (), name) if name in ("pi", "e", "i") else symbol(name)


def _matrix_of(rows: Sequence[tuple[Node, ...]], brackets: str) -> Node:
    """Return a matrix, or a tuple if it has one row or one column."""
    if len(rows) == 1:
        return Node("tuple", rows[0], brackets)
    if all(len(row) == 1 for row in rows):
        return Node("tuple", tuple(row[0] for row in rows), brackets)
    return Node("matrix", tuple(Node("row", row) for row in rows))


def _joined(kind: str, parts: list[Node]) -> Node:
    """Return an operation on the parts. An ellipsis in a sum or a product becomes the terms that it leaves out."""
    if len(parts) == 1:
        return parts[0]
    if _ELLIPSIS in parts and kind in ("add", "multiply"):
        gap = parts.index(_ELLIPSIS)
        if sum(map(size, parts)) > 200:
            raise Unreadable
        if not 0 < gap < len(parts) - 1 or parts.count(_ELLIPSIS) > 1:
            raise Unreadable
        parts = [
            *parts[:gap],
            _left_out("sum" if kind == "add" else "product", parts[:gap], parts[gap + 1]),
            *parts[gap + 1 :],
        ]
    return Node(kind, tuple(parts))


def _left_out(kind: str, before: list[Node], after: Node) -> Node:
    """Return the terms between `before` and `after`, which must differ only in numbers that go up or down evenly."""
    index, last = symbol("the index"), before[-1]
    gaps = list(_differences(last, after))
    steps = [Fraction(-1 if (literal(end) or 10**9) < (literal(start) or 0) else 1) for start, end in gaps]
    seen = [list(_differences(earlier, later)) for earlier, later in pairwise(before[-3:])]
    even = [[_step(*pair) for pair in pairs] for pairs in seen if len(pairs) == len(gaps)]
    if even and None not in even[-1]:
        if None not in even[0] and even[0] != even[-1]:
            raise Unreadable
        steps = [step for step in even[-1] if step]
    if not gaps or len(steps) != len(gaps) or any(start.kind != "number" for start, _ in gaps):
        raise Unreadable
    moving = (
        operation("add", start, operation("multiply", number(step), index))
        for (start, _), step in zip(gaps, steps, strict=True)
    )
    count = operation("divide", difference(gaps[0][1], gaps[0][0]), number(steps[0]))
    return Node(kind, (number(1), difference(count, number(1)), _replace_differences(last, after, moving)), index.value)


def _step(earlier: Node, later: Node) -> Fraction | None:
    return later.value - earlier.value if earlier.kind == later.kind == "number" else None


def _is_alike(one: Node, other: Node) -> bool:
    return bool(one.parts) and (one.kind, one.value, len(one.parts)) == (other.kind, other.value, len(other.parts))


def _differences(one: Node, other: Node) -> Iterator[tuple[Node, Node]]:
    """Yield the smallest parts in which two trees differ."""
    if _is_alike(one, other):
        for pair in zip(one.parts, other.parts, strict=True):
            yield from _differences(*pair)
    elif one != other:
        yield one, other


def _replace_differences(one: Node, other: Node, replacements: Iterator[Node]) -> Node:
    if _is_alike(one, other):
        pairs = zip(one.parts, other.parts, strict=True)
        return one._replace(parts=tuple(_replace_differences(*pair, replacements) for pair in pairs))
    return one if one == other else next(replacements)
