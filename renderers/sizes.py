"""Sizes as a card shows them: ⌈W/8⌉, with a letter for each long name, and a key to the letters."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence

from ..engine.ir import dims
from ..engine.ir.dims import Dim, MaybeDim, Symbolic
from ..engine.ir.graph import Value
from ..engine.support.errors import printable

_LONGEST_NAME = 9
_LONGEST_FORMULA = 20
_LONGEST_MEANING = 120
_LONGEST_LINE = 64


class Sizes:
    """The names of the inputs' axes get their letters first, so those are the same in any view."""

    def __init__(self, inputs: Iterable[Value] = (), has_letters: bool = True) -> None:
        self._has_letters = has_letters
        self._letters: dict[str, str] = {}  # by what each stands for
        self._texts: dict[str, str] = {}
        self._used: set[str] = set()
        named = [(value.shape or (), value.dims or ()) for value in inputs]
        self._taken = {size for shape, _ in named for size in shape if isinstance(size, str)}
        for _, shape in named:
            for axis, dim in enumerate(shape):
                for name in dims.names_in(dim).values():
                    if _needs_a_letter(name):
                        self._letter(name, _by_place(axis, shape))

    def text(self, dim: MaybeDim) -> str:
        if not isinstance(dim, Symbolic):
            return "?" if dim is None else str(dim)
        if dim not in self._texts:
            shown = dims.by_name(dim)
            text = "?" if shown is None or dims.is_anonymous(shown) else self._formula(shown)
            self._texts[dim] = text if len(text) <= _LONGEST_FORMULA else self._use(text, "K")
        return self._texts[dim]

    def key(self) -> list[str]:
        """What the letters that were shown stand for."""
        used = ((letter, text) for text, letter in self._letters.items() if letter in self._used)
        entries = [f"{letter} = {printable(text, _LONGEST_MEANING)}" for letter, text in used]
        line = " · ".join(entries)
        return [line] if 0 < len(line) <= _LONGEST_LINE else entries

    def _formula(self, dim: Dim) -> str:
        terms = sorted(dims.summands(dim), key=lambda term: (term[0] < 0, not term[1]))
        text = "".join(self._term(*term) for term in terms)
        return text.removeprefix(" + ").strip()

    def _term(self, factor: int, atoms: Sequence[Symbolic]) -> str:
        number = [str(abs(factor))] * (abs(factor) != 1 or not atoms)
        return (" − " if factor < 0 else " + ") + "·".join([*number, *map(self._atom, atoms)])

    def _atom(self, atom: Symbolic) -> str:
        if len(operands := dims.operands_of(atom, "min")) == 2:
            return f"min({', '.join(map(self._formula, operands))})"
        if len(operands := dims.operands_of(atom, "floordiv")) == 2:
            return self._quotient(*operands)
        (name,) = dims.names_in(atom).values()
        return self._use(name, "L") if _needs_a_letter(name) else printable(name)

    def _quotient(self, dividend: Dim, divisor: Dim) -> str:
        """(n + 7) // 8 is n / 8, rounded up."""
        left, right = "⌊⌋"
        lowered = dims.sub(dividend, dims.sub(divisor, 1))
        if lowered is not None and all(atoms for _, atoms in dims.summands(lowered)):
            dividend, (left, right) = lowered, "⌈⌉"
        text = self._formula(dividend)
        text = f"({text})" if len(dims.summands(dividend)) > 1 else text
        return f"{left}{text}/{divisor}{right}"

    def _use(self, meaning: str, otherwise: str) -> str:
        if not self._has_letters:
            return meaning
        self._used.add(letter := self._letter(meaning, otherwise))
        return letter

    def _letter(self, meaning: str, otherwise: str) -> str:
        """Its initial, unless a program numbered it or it is a formula."""
        if meaning not in self._letters:
            is_word = meaning.isidentifier() and meaning[0].isalpha() and not meaning[-1].isdigit()
            choices = _letters_from(meaning[0].upper() if is_word else otherwise)
            self._letters[meaning] = next(c for c in choices if c not in self._taken)
            self._taken.add(self._letters[meaning])
        return self._letters[meaning]


def _needs_a_letter(name: str) -> bool:
    return len(name) > _LONGEST_NAME or name.startswith("unk__")  # tf2onnx numbers its axes so


def _letters_from(first: str) -> Iterator[str]:
    yield first
    yield from (f"{first}{number}" for number in itertools.count(2))


def _by_place(axis: int, shape: Sequence[MaybeDim]) -> str:
    """The letter that is customary for this axis."""
    if len(shape) == 4:
        return ("NHWC" if shape[3] in (1, 3) else "NCHW")[axis]
    return "L" if axis else "N"
