"""Arithmetic on dimensions that are known only by name.

A dimension is an int or a `Symbolic`: a polynomial with integer coefficients over atoms, each of
which is at least 0. Two equal dimensions are the same size in every run; two unequal ones may
still be. Every function here passes `None`, "nothing is known", straight through.

A name is only a label: several symbols may have one, and it is never read as a formula. So a
dimension compares by its identity, and prints as its label.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property, reduce
from typing import NamedTuple, TypeAlias

# Longer expressions help nobody, and products of them grow without bound.
_MAX_TEXT = 200


class _Atom(NamedTuple):
    text: str  # its identity
    kind: str  # "name", "unknown", "floordiv", "min" or "broadcast"
    operands: tuple[Dim, ...] = ()
    name: str = ""


_Terms: TypeAlias = dict[tuple[_Atom, ...], int]


class Symbolic(str):
    """A size that is not a plain number. Its text is canonical, so it compares as a string."""

    terms: _Terms
    anonymous: bool  # it involves a size that has no name, so users see None

    @cached_property
    def label(self) -> str | None:
        """What users see: the size in terms of names, if it can be put so."""
        shown: MaybeDim = self
        if any(atom.name not in ("", atom.text) for atom in _symbols(self)):
            shown = _rebuilt(self, lambda atom: _from_atom(atom._replace(text=atom.name or "?")))
        return identity(shown) if isinstance(shown, Symbolic) and not shown.anonymous else None

    def __str__(self) -> str:
        return self.label or identity(self)


Dim: TypeAlias = int | Symbolic
MaybeDim: TypeAlias = int | Symbolic | None

_unknowns = itertools.count(1)


def named(name: str, copy: int = 0) -> MaybeDim:
    """The dimension that a model calls `name`; each `copy` is another size of that name.

    Some exporters give every free size one filler, which is no name.
    """
    if name in ("", "None", "-1", "*") or name.startswith("?"):
        return None
    name = str(name)
    text = name if name.isidentifier() else repr(name)  # so "n + 1" is not n + 1
    return _from_atom(_Atom(f"{text}#{copy}" if copy else text, "name", (), name))


def unknown() -> Symbolic:
    """A new size that is known to equal only itself."""
    return _from_atom(_Atom(f"?{next(_unknowns)}", "unknown"))


def identity(dim: Dim) -> str:
    """The text that `dim` compares by. For a symbol, it is what `symbols_in` gives."""
    return str.__str__(dim) if isinstance(dim, Symbolic) else str(dim)


def by_name(dim: MaybeDim) -> MaybeDim:
    """What `dim` would be if all sizes of one name were one size."""
    return _rebuilt(dim, lambda atom: named(atom.name) if atom.name else _from_atom(atom))


def with_unknowns(dim: Symbolic, others: Mapping[str, Symbolic]) -> MaybeDim:
    """`dim` with each size that has no name exchanged for the one listed under its identity."""
    if not dim.anonymous:
        return dim
    return _rebuilt(dim, lambda a: others[a.text] if a.kind == "unknown" else _from_atom(a))


def is_symbol(dim: MaybeDim) -> bool:
    """True for one size, with a name or without; false for a number or a formula."""
    return isinstance(dim, Symbolic) and dim in symbols_in(dim)


def is_anonymous(dim: MaybeDim) -> bool:
    return dim is None or (isinstance(dim, Symbolic) and dim.anonymous)


def numbers(dims: Iterable[MaybeDim] | None) -> list[int]:
    """Those that are plain numbers."""
    return [dim for dim in dims or () if isinstance(dim, int)]


def is_nonnegative(dim: MaybeDim) -> bool:
    """True only when `dim` is at least 0 in every run."""
    return dim is not None and all(factor >= 0 for factor in _terms(dim).values())


def is_product_of_symbols(dim: Symbolic) -> bool:
    """True for `2*n*m`; false for a sum, or anything that was divided or capped."""
    (atoms, factor), *others = dim.terms.items()
    return not others and factor > 0 and not any(atom.operands for atom in atoms)


def factors(dim: MaybeDim) -> set[str]:
    """Sizes that cannot be 0 unless `dim` is: itself, and its symbols if it is their product."""
    if not isinstance(dim, Symbolic):
        return set()
    (atoms, _), *others = dim.terms.items()
    return {dim} if others else {dim, *(atom.text for atom in atoms)}


def is_positive(dim: MaybeDim, nonzero: Collection[str] = ()) -> bool:
    """True only when `dim` is at least 1 in every run, given sizes that are never 0."""
    if dim is None or not is_nonnegative(dim):
        return dim in nonzero
    return dim in nonzero or any(
        factor > 0 and all(atom.text in nonzero for atom in atoms)
        for atoms, factor in _terms(dim).items()
    )


def symbols_in(dim: MaybeDim) -> set[str]:
    """The sizes that `dim` depends on, with names or without."""
    return {atom.text for atom in _symbols(dim)}


def unknowns_in(dim: MaybeDim) -> set[str]:
    """Only the nameless ones."""
    return {atom.text for atom in _symbols(dim) if atom.kind == "unknown"}


def names_in(dim: MaybeDim) -> dict[str, str]:
    """The name of each symbol in `dim` that has one."""
    return {atom.text: atom.name for atom in _symbols(dim) if atom.name}


def summands(dim: Dim) -> list[tuple[int, tuple[Symbolic, ...]]]:
    """Each term of `dim`: its coefficient, and the sizes that it multiplies."""
    return [(factor, tuple(map(_from_atom, atoms))) for atoms, factor in _terms(dim).items()]


def evaluate(dim: MaybeDim, sizes: Mapping[str, int]) -> int | None:
    """`dim` as a number, given the sizes of the symbols in it."""
    result = _rebuilt(dim, lambda atom: sizes.get(atom.text))
    return result if isinstance(result, int) else None


def substitute(dim: MaybeDim, sizes: Mapping[str, MaybeDim]) -> MaybeDim:
    """`dim`, with other sizes in place of some of its symbols."""
    if not any(atom.text in sizes for atom in _symbols(dim)):
        return dim
    return _rebuilt(dim, lambda atom: sizes.get(atom.text, _from_atom(atom)))


def add(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    if a is None or b is None:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a + b
    terms = dict(_terms(a))
    for atoms, factor in _terms(b).items():
        terms[atoms] = terms.get(atoms, 0) + factor
    return _from_terms(terms)


def sub(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    return add(a, mul(b, -1))


def mul(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    if a is None or b is None:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a * b
    terms: _Terms = {}
    for (left, x), (right, y) in itertools.product(_terms(a).items(), _terms(b).items()):
        atoms = tuple(sorted(left + right, key=lambda atom: atom.text))
        terms[atoms] = terms.get(atoms, 0) + x * y
    return _from_terms(terms)


def total(dims: Iterable[MaybeDim]) -> MaybeDim:
    start: MaybeDim = 0
    return reduce(add, dims, start)


def product(dims: Iterable[MaybeDim]) -> MaybeDim:
    start: MaybeDim = 1
    return reduce(mul, dims, start)


def floordiv(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    """a // b. A symbolic divisor must divide `a` exactly."""
    if a is None or b is None or b == 0:
        return None
    if isinstance(a, int) and isinstance(b, int):
        return a // b
    if isinstance(b, Symbolic):
        return _cancel(a, b)
    if b < 0:
        return floordiv(mul(a, -1), -b)
    whole = _from_terms({atoms: factor // b for atoms, factor in _terms(a).items()})
    rest = _from_terms({atoms: factor % b for atoms, factor in _terms(a).items()})
    return add(whole, _divide_rest(rest, b)) if isinstance(rest, Symbolic) else whole


def ceildiv(a: MaybeDim, b: int) -> MaybeDim:
    return floordiv(add(a, b - 1), b)


def minimum(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    if a is None or b is None:
        return None
    if is_nonnegative(sub(b, a)) or _is_minimum_of(a, b):
        return a
    if is_nonnegative(sub(a, b)) or _is_minimum_of(b, a):
        return b
    if not (is_nonnegative(a) and is_nonnegative(b)):
        return None
    first, second = sorted((a, b), key=lambda dim: (isinstance(dim, int), identity(dim)))
    return _compound(f"min({identity(first)}, {identity(second)})", "min", (first, second))


def maximum(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    return sub(add(a, b), minimum(a, b))


def broadcast(a: MaybeDim, b: MaybeDim) -> MaybeDim:
    """The size that `a` and `b` broadcast to, given that they do."""
    if a == b or b == 1:
        return a
    if a == 1 or isinstance(b, int):
        return b
    if isinstance(a, int):
        return a
    if a is None or b is None:
        return None
    parts = {*operands_of(a, "broadcast"), *operands_of(b, "broadcast")}
    # A table cut to min(n, 512) rows broadcasts against n only by giving n.
    kept = sorted((p for p in parts if not any(is_capped(p, q) for q in parts)), key=identity)
    if len(kept) == 1:
        return kept[0]
    return _compound(f"?({' | '.join(map(identity, kept))})", "broadcast", tuple(kept))


def _symbols(dim: MaybeDim) -> Iterator[_Atom]:
    for atom in itertools.chain(*dim.terms) if isinstance(dim, Symbolic) else ():
        yield from itertools.chain(*map(_symbols, atom.operands)) if atom.operands else [atom]


def _terms(dim: Dim) -> _Terms:
    return dim.terms if isinstance(dim, Symbolic) else {(): dim}


def operands_of(dim: Dim, kind: str) -> tuple[Dim, ...]:
    """What `dim` is made of, if it is one atom of this kind; else `dim` alone."""
    (atoms, factor), *others = _terms(dim).items()
    if not others and factor == 1 and len(atoms) == 1 and atoms[0].kind == kind:
        return atoms[0].operands
    return (dim,)


def _is_minimum_of(dim: Dim, operand: Dim) -> bool:
    return dim != operand and operand in operands_of(dim, "min")


def is_capped(dim: Dim, size: Dim) -> bool:
    """Whether `dim` is the smaller of `size` and some number."""
    return _is_minimum_of(dim, size) and isinstance(operands_of(dim, "min")[1], int)


def _cancel(a: Dim, b: Symbolic) -> MaybeDim:
    """a / b where that is a polynomial: guess from each term of `a`, then multiply back."""
    divisor, divisor_factor = max(b.terms.items(), key=lambda term: _term_order(term[0]))
    quotient: _Terms = {}
    for atoms, factor in _terms(a).items():
        left = list(atoms)
        if factor % divisor_factor or any(left.count(x) < divisor.count(x) for x in divisor):
            continue
        for atom in divisor:
            left.remove(atom)
        quotient[tuple(left)] = factor // divisor_factor
    guess = _from_terms(quotient)
    return guess if mul(guess, b) == a else None


def _divide_rest(rest: Symbolic, divisor: int) -> MaybeDim:
    offset = rest.terms.get((), 0)
    inner = sub(rest, offset)
    operands = operands_of(inner, "floordiv") if inner is not None else ()
    if len(operands) == 2:  # (a // m + c) // k is (a + c*m) // (m*k)
        return floordiv(add(operands[0], mul(offset, operands[1])), mul(operands[1], divisor))
    text = identity(rest) if rest.isidentifier() else f"({identity(rest)})"
    return _compound(f"{text}//{divisor}", "floordiv", (rest, divisor))


def _rebuilt(dim: MaybeDim, convert: Callable[[_Atom], MaybeDim]) -> MaybeDim:
    """`dim` worked out again, with each of its symbols converted."""
    if not isinstance(dim, Symbolic):
        return dim
    return total(
        product([factor, *(_rebuilt_atom(atom, convert) for atom in atoms)])
        for atoms, factor in dim.terms.items()
    )


def _rebuilt_atom(atom: _Atom, convert: Callable[[_Atom], MaybeDim]) -> MaybeDim:
    if not atom.operands:
        return convert(atom)
    combine = {"floordiv": floordiv, "min": minimum, "broadcast": broadcast}[atom.kind]
    operands: list[MaybeDim] = [_rebuilt(operand, convert) for operand in atom.operands]
    return reduce(combine, operands)


def _compound(text: str, kind: str, operands: tuple[Dim, ...]) -> MaybeDim:
    return _from_atom(_Atom(text, kind, operands)) if len(text) <= _MAX_TEXT else None


def _from_atom(atom: _Atom) -> Symbolic:
    return _symbolic(atom.text, {(atom,): 1})


def _from_terms(terms: _Terms) -> MaybeDim:
    terms = {atoms: factor for atoms, factor in terms.items() if factor}
    if not any(terms):
        return terms.get((), 0)
    (atoms, factor), *others = terms.items()
    if not others and factor == 1 and len(atoms) == 1:
        return _from_atom(atoms[0])
    ordered = sorted(terms.items(), key=lambda term: (-len(term[0]), _term_order(term[0])))
    text = " ".join(_term_text(*term) for term in ordered)
    text = text[2:] if text[0] == "+" else f"-{text[2:]}"
    return _symbolic(text, terms) if len(text) <= _MAX_TEXT else None


def _term_order(atoms: tuple[_Atom, ...]) -> tuple[int, list[str]]:
    return len(atoms), [atom.text for atom in atoms]


def _term_text(atoms: tuple[_Atom, ...], factor: int) -> str:
    alone = len(atoms) == 1 and factor == 1
    parts = [_atom_text(atom, alone) for atom in atoms]
    if abs(factor) != 1 or not atoms:
        parts.insert(0, str(abs(factor)))
    return f"{'+' if factor > 0 else '-'} {'*'.join(parts)}"


def _atom_text(atom: _Atom, alone: bool) -> str:
    if atom.kind == "name":
        return atom.text if atom.text.isidentifier() else f"({atom.text})"
    return f"({atom.text})" if atom.kind == "floordiv" and not alone else atom.text


def _symbolic(text: str, terms: _Terms) -> Symbolic:
    dim = Symbolic(text)
    dim.terms = terms
    dim.anonymous = any(
        atom.kind in ("unknown", "broadcast") or any(map(is_anonymous, atom.operands))
        for atoms in terms
        for atom in atoms
    )
    return dim
