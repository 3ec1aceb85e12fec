"""Patterns: a plain function of `op` and some variables, called once to get a tree."""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np
import onnx

from ..builder.function import BUILT_IN, DEFINED, Composite
from ..ir.schemas import ML_DOMAIN, first_opsets
from ..ir.types import Array, element_code
from ..support.errors import WorkbenchError, printable, quote, suggest

# A longer sum or product has too many groupings to try, and is matched as it is written.
MAX_REGROUPED = 6

_USAGE = "A pattern is a function such as `lambda op, x: x * op.Sigmoid(x)`."


def _operator(op: str, reflected: bool = False) -> Callable[[Pattern, Any], Pattern]:
    def apply(self: Pattern, other: Any) -> Pattern:
        operands = (self, as_pattern(other))
        return _node((op,), operands[::-1] if reflected else operands, {}, None)

    return apply


class Pattern:
    """Stands for a value in the graph."""

    __array_ufunc__ = None  # so that `np.sqrt(2) * x` comes here, not to numpy

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __lt__, __le__ = _operator("Less"), _operator("LessOrEqual")
    __gt__, __ge__ = _operator("Greater"), _operator("GreaterOrEqual")
    __and__, __or__, __xor__ = _operator("And"), _operator("Or"), _operator("Xor")
    __eq__ = _operator("Equal")  # type: ignore[assignment]
    __hash__ = object.__hash__

    def __neg__(self) -> Pattern:
        return OpPattern(("Neg",), (self,))

    def __invert__(self) -> Pattern:
        return OpPattern(("Not",), (self,))

    def __getitem__(self, index: int) -> Pattern:
        """`op.Split(x)[1]` is the node's second output."""
        outputs = tuple(_output(choice, index) for choice in choices(self))
        return outputs[0] if len(outputs) == 1 else Either(outputs)

    def __iter__(self) -> NoReturn:
        raise WorkbenchError(
            "A pattern cannot be unpacked. Take an op's outputs by their numbers: "
            "`parts = op.Split(x)`, and then `parts[0]` and `parts[1]`."
        )

    @cached_property
    def sources(self) -> frozenset[str] | None:
        """The ops that a fitting value can come from, with "" for a constant. None for any."""
        options = choices(self)
        if any(isinstance(option, Variable) for option in options):
            return None
        return frozenset(op for option in options for op in getattr(option, "ops", [""]))

    def __bool__(self) -> bool:
        raise WorkbenchError(
            "A pattern only describes nodes, so it is neither true nor false. Put conditions in "
            "the rule's function, with `b.require(condition, reason)`."
        )


@dataclass(frozen=True, eq=False)
class Variable(Pattern):
    """Any value; the same one wherever the variable stands."""

    name: str
    optional: bool = False  # its parameter defaults to None: the input may be left out
    rest: bool = False  # its parameter is *rest: all the remaining inputs


@dataclass(frozen=True, eq=False)
class Numbers(Pattern):
    """A constant that holds this one number, or this list of them."""

    wanted: Array


@dataclass(frozen=True, eq=False)
class Constant(Pattern):
    variable: Variable


@dataclass(frozen=True, eq=False)
class Either(Pattern):
    choices: tuple[Pattern, ...]


@dataclass(frozen=True, eq=False)
class OpPattern(Pattern):
    """An output of a node of one of these ops."""

    ops: tuple[str, ...]
    inputs: tuple[Pattern, ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    name: str | None = None  # the replacement gets the node under this name
    output: int | None = None  # None is the first, where the pattern does not number it
    key: object = field(default_factory=object)  # all the outputs of one node have it in common

    @cached_property
    def groupings(self) -> list[tuple[Pattern, ...]]:
        """What the node's inputs may be: a sum or product can be cut in two anywhere."""
        terms = [term for operand in self.inputs for term in _terms(operand, self.ops)]
        if not 2 < len(terms) <= MAX_REGROUPED or len(self.inputs) != 2:
            return [self.inputs]
        cuts: dict[frozenset[tuple[int, ...]], tuple[Pattern, ...]] = {}
        for sides in itertools.product((0, 1), repeat=len(terms)):
            halves = [[t for t, s in zip(terms, sides, strict=True) if s == k] for k in (0, 1)]
            if all(halves):
                key = frozenset(tuple(sorted(map(id, half))) for half in halves)
                cuts.setdefault(key, tuple(_joined(self.ops, half) for half in halves))
        return list(cuts.values())


def _output(pattern: Pattern, index: Any) -> OpPattern:
    if not isinstance(pattern, OpPattern) or pattern.output is not None:
        raise WorkbenchError("In a pattern only an op has outputs to number: `op.Split(x)[1]`.")
    if not isinstance(index, int | np.integer) or index < 0:
        shown = printable(repr(index), 60)
        raise WorkbenchError(f"An op's outputs are numbered 0, 1, 2 and so on, not {shown}.")
    known = [_signatures().get(op) for op in pattern.ops]
    if all(form is not None and index >= form.most_outputs for form in known):
        raise WorkbenchError(f"{' or '.join(pattern.ops)} has no output {index}.")
    return replace(pattern, output=int(index))


def _is_chain(pattern: Pattern, ops: tuple[str, ...]) -> bool:
    """Whether `pattern` is a sum inside a sum, or a product inside a product. A name pins it."""
    return (
        ops in (("Add",), ("Mul",))
        and isinstance(pattern, OpPattern)
        and (pattern.ops, len(pattern.inputs), pattern.name) == (ops, 2, None)
        and not pattern.attributes
    )


def _terms(pattern: Pattern, ops: tuple[str, ...]) -> list[Pattern]:
    if isinstance(pattern, OpPattern) and _is_chain(pattern, ops):
        return [term for operand in pattern.inputs for term in _terms(operand, ops)]
    return [pattern]


def _joined(ops: tuple[str, ...], terms: list[Pattern]) -> Pattern:
    return terms[0] if len(terms) == 1 else OpPattern(ops, (_joined(ops, terms[:-1]), terms[-1]))


def choices(pattern: Pattern) -> tuple[Pattern, ...]:
    return pattern.choices if isinstance(pattern, Either) else (pattern,)


def _node(
    ops: tuple[str, ...], inputs: tuple[Pattern, ...], attributes: dict[str, Any], name: str | None
) -> Pattern:
    # a * either(b * c, d) becomes either(a * b * c, a * d), so that it too can be regrouped.
    options = [
        choices(operand) if any(_is_chain(c, ops) for c in choices(operand)) else (operand,)
        for operand in inputs
    ]
    made = tuple(OpPattern(ops, way, attributes, name) for way in itertools.product(*options))
    return made[0] if len(made) == 1 else Either(made)


def parts(pattern: Pattern) -> Iterator[Pattern]:
    """`pattern` and everything in it."""
    yield pattern
    inner: Iterable[Any] = ()
    if isinstance(pattern, OpPattern):
        inner = (*pattern.inputs, *pattern.attributes.values())
    elif isinstance(pattern, Either):
        inner = pattern.choices
    elif isinstance(pattern, Constant):
        inner = (pattern.variable,)
    for part in inner:
        if isinstance(part, Pattern):
            yield from parts(part)


def as_pattern(item: Any) -> Pattern:
    if isinstance(item, Pattern):
        return item
    if item is None:
        raise WorkbenchError("For an input that may be left out, use a parameter `name=None`.")
    if isinstance(item, Ops):
        raise WorkbenchError(f"The first parameter of a pattern is `op`, not a value. {_USAGE}")
    try:
        wanted = np.asarray(item)
    except ValueError:  # a ragged list
        wanted = np.asarray(None)
    if wanted.dtype.kind not in "biuf":
        raise WorkbenchError(
            "An input in a pattern is a variable, an op, a number or a list of numbers, "
            f"not {printable(repr(item), 60)}."
        )
    return Numbers(wanted)


class Ops:
    """The `op` of a pattern function: every op by its name, and three helpers."""

    def __getattr__(self, op: str) -> Callable[..., Pattern]:
        if op.startswith("_"):
            raise AttributeError(op)
        return self.any_of(op)

    def any_of(self, *ops: Any) -> Callable[..., Pattern]:
        """`op.any_of("Add", "Sub")(x, y)` matches either op. A custom op is "domain.Name"."""
        if not ops:
            raise WorkbenchError("op.any_of needs the name of at least one op.")
        names = tuple(map(_full_name, ops))

        def make(*inputs: Any, name: str | None = None, **attributes: Any) -> Pattern:
            operands = tuple(map(as_pattern, inputs))
            _check_call(names, operands, attributes)
            return _node(names, operands, attributes, name)

        return make

    def either(self, *patterns: Any) -> Pattern:
        """`op.either(x * x, x**2)` matches whichever fits."""
        if not patterns:
            raise WorkbenchError("op.either needs at least one pattern.")
        return Either(tuple(c for pattern in patterns for c in choices(as_pattern(pattern))))

    def constant(self, variable: Pattern) -> Pattern:
        """The variable, if it is a constant (or an optional input that is left out)."""
        if not isinstance(variable, Variable) or variable.rest:
            raise WorkbenchError("op.constant takes one variable. Write a number as itself.")
        return Constant(variable)


def _full_name(op: Any) -> str:
    """An op's name as `Node.op` has it."""
    if isinstance(op, Composite):
        return f"{op.domain}.{op.name}"
    if not isinstance(op, str):
        raise WorkbenchError(f"op.any_of takes the names of ops, not {printable(repr(op), 60)}.")
    if "." in op or op in first_opsets():
        return op
    if op in first_opsets(ML_DOMAIN):
        return f"{ML_DOMAIN}.{op}"
    if (composite := BUILT_IN.get(op) or DEFINED.get(op)) is not None:
        return _full_name(composite)
    hint = suggest(op, [*first_opsets(), *BUILT_IN, *DEFINED, "any_of", "either", "constant"])
    hint = hint or ' Write a custom op as op.any_of("domain.Name").'
    raise WorkbenchError(f"There is no op {quote(op)}.{hint}")


class _Signature(NamedTuple):
    """What an op has had at any opset."""

    names: set[str]  # of attributes and inputs
    fewest_inputs: int
    most_inputs: int
    most_outputs: float


@cache
def _signatures() -> dict[str, _Signature]:
    versions: dict[str, list[onnx.defs.OpSchema]] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if not schema.domain:
            versions.setdefault(schema.name, []).append(schema)
    found = {
        op: _Signature(
            {name for s in schemas for name in (*s.attributes, *(i.name for i in s.inputs))},
            min(schema.min_input for schema in schemas),
            max(schema.max_input for schema in schemas),
            max(schema.max_output for schema in schemas),
        )
        for op, schemas in versions.items()
    }
    for composite in BUILT_IN.values():
        form = composite.form
        signature = _Signature(set(form.attributes), form.min_inputs, form.max_inputs, np.inf)
        found[_full_name(composite)] = signature
    return found


def check_attribute(ops: tuple[str, ...], name: str) -> None:
    """Refuse a name that none of these ops has had at any opset."""
    if all(op in _signatures() for op in ops):
        known = {known for op in ops for known in _signatures()[op].names}
        if name not in known:
            hint = suggest(name, sorted(known))
            raise WorkbenchError(f"{' or '.join(ops)} has no attribute {quote(name)}.{hint}")


def _check_call(
    ops: tuple[str, ...], inputs: tuple[Pattern, ...], attributes: Mapping[str, Any]
) -> None:
    for name, wanted in attributes.items():
        check_attribute(ops, name)
        if isinstance(wanted, Pattern) and not isinstance(wanted, Variable):
            raise WorkbenchError(f"The attribute {name} in a pattern is a value or a variable.")
        if name in ("to", "dtype") and not isinstance(wanted, Variable | None):
            element_code(wanted)
    rests = [i for i, item in enumerate(inputs) if isinstance(item, Variable) and item.rest]
    if rests and rests != [len(inputs) - 1]:
        raise WorkbenchError("A *variable stands for all remaining inputs, so it must come last.")
    if len(ops) == 1 and ops[0] in _signatures() and not rests:
        _, fewest, most, _ = _signatures()[ops[0]]
        if len(inputs) > most or len(inputs) + len(attributes) < fewest:
            limit = f"at most {most}" if len(inputs) > most else f"at least {fewest}"
            raise WorkbenchError(f"The pattern gives {ops[0]} {len(inputs)} inputs, of {limit}.")


def trace_pattern(function: Callable[..., Any]) -> list[tuple[OpPattern, ...]]:
    """The results that a pattern function returns: one list, unless `either` gives more."""
    if not callable(function):
        raise WorkbenchError(f"{printable(repr(function), 60)} is not a pattern. {_USAGE}")
    parameters = list(inspect.signature(function).parameters.values())[1:]
    # A parameter with another default than None keeps it, as in `lambda op, x, n=n: x**n`.
    given = [
        Variable(p.name, p.default is None, p.kind is p.VAR_POSITIONAL)
        if p.default is None or p.default is p.empty
        else p.default
        for p in parameters
        if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)
    ]
    names = {variable.name for variable in given if isinstance(variable, Variable)}
    try:
        made = function(Ops(), *given)
    except (TypeError, AttributeError) as error:
        raise WorkbenchError(f"The pattern cannot be read: {error}. {_USAGE}") from error
    results = made if isinstance(made, tuple | list) and made else [made]
    return [_checked(way, names) for way in itertools.product(*map(choices, results))]


def _checked(results: tuple[Pattern, ...], variables: set[str]) -> tuple[OpPattern, ...]:
    roots = tuple(root for root in results if isinstance(root, OpPattern))
    if len(roots) < len(results):
        raise WorkbenchError(f"A pattern must return the result of an op. {_USAGE}")
    if len({(root.key, root.output or 0) for root in roots}) < len(roots):
        raise WorkbenchError("The pattern returns one value twice.")
    for part in (part for root in roots for part in parts(root)):
        if isinstance(part, OpPattern) and part.name in variables:
            raise WorkbenchError(f"{quote(part.name)} names both a variable and a node.")
    return roots
