"""A formula as a tree, and what can be told from its shape alone."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any, NamedTuple


class Node(NamedTuple):
    """One operation and its operands. `grammar.py` lists the kinds."""

    kind: str
    parts: tuple["Node", ...] = ()
    value: Any = None


def number(value: int | Fraction) -> Node:
    return Node("number", (), Fraction(value))


def symbol(name: str) -> Node:
    return Node("symbol", (), name)


def operation(kind: str, *parts: Node) -> Node:
    return Node(kind, parts)


def difference(left: Node, right: Node) -> Node:
    return operation("add", left, operation("negate", right))


def walk(node: Node) -> Iterator[Node]:
    """Yield a node and all the nodes below it."""
    waiting = [node]
    while waiting:
        yield (one := waiting.pop())
        waiting.extend(one.parts)


def size(node: Node) -> int:
    return sum(1 for _ in walk(node))


def has(node: Node, *kinds: str) -> bool:
    return any(one.kind in kinds for one in walk(node))


def variables(*nodes: Node) -> set[str]:
    """Return the names of the variables, except for the index of a sum or a product."""
    found = set()
    for node in nodes:
        if node.kind == "symbol":
            found.add(node.value)
        elif node.kind in ("sum", "product"):
            found |= variables(*node.parts) - {node.value}
        elif node.parts:
            found |= variables(*node.parts)
    return found


def substitute(node: Node, values: Mapping[Node, Node]) -> Node:
    """Return a tree with some of its leaves replaced."""
    if not node.parts:
        return values.get(node, node)
    return node._replace(parts=tuple(substitute(part, values) for part in node.parts))


def shape(node: Node) -> Node:
    """Return a tree that is the same for formulas that differ only in the order and grouping of terms or factors."""
    parts = [shape(part) for part in node.parts]
    if node.kind in ("add", "multiply"):
        flat = [inner for part in parts for inner in (part.parts if part.kind == node.kind else (part,))]
        parts = sorted(flat, key=hash)
    return node._replace(parts=tuple(parts))


def literal(node: Node) -> Fraction | None:
    """Return the value of what is written as one number: a decimal, a fraction, or one in scientific notation."""
    match node:
        case Node("number", _, value):
            return Fraction(value)
        case Node("negate", (operand,)):
            value = literal(operand)
            return None if value is None else -value
        case Node("divide", (top, bottom)) if not has(top, "divide") and not has(bottom, "divide"):
            numerator, denominator = literal(top), literal(bottom)
            return numerator / denominator if numerator is not None and denominator else None
        case Node("multiply", (factor, Node("power", (Node("number", _, 10), exponent)))):
            value, power = literal(factor), literal(exponent)
            if value is not None and power is not None and power.denominator == 1 and abs(power) < 1000:
                return value * Fraction(10) ** int(power) if abs(value) < 10 and size(factor) < 3 else None
    return None


def without_percent_or_degrees(node: Node) -> Node:
    """Return the `25` of `25%` or `25°`, and any other formula as it is."""
    return node.parts[0] if node.kind in ("percent", "degrees") else node
