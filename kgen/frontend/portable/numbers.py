"""A trace's symbols as the numbers of a routine. Those that follow from no input are constants."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from kgen.frontend.portable.tracing import slice_bound, slice_length
from kgen.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from kgen.ir.symbols import Dims, Symbols
from kgen.schedule.routines import Apply, Definition, Name, apply

_OPERATORS = {"add": "+", "sub": "-", "mul": "*", "neg": "-", "truth": "!!", "not_": "!"}
_OPERATORS |= {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}
_ON_ANY: dict[Callable[..., Any], str] = {
    **{getattr(operator, name): text for name, text in _OPERATORS.items()},
    **{getattr(math, name): name for name in ("sqrt", "exp", "log", "log2", "log10", "sin", "cos", "tan", "tanh")},
    operator.truediv: "kgen_quotient",
    bool: "!!",
}
_BY_KIND: dict[type, dict[Callable[..., Any], str]] = {
    int: {
        **{each: f"kgen_{each.__name__}" for each in (slice_bound, slice_length, max, min)},
        operator.floordiv: "kgen_floor_quotient",
        operator.mod: "kgen_floor_remainder",
        operator.abs: "llabs",
    },
    float: {operator.pow: "pow", operator.abs: "fabs", max: "fmax", min: "fmin"},
}
_MAY_FAIL = ("kgen_quotient", "kgen_floor_quotient", "kgen_floor_remainder")


class Numbers:
    """Ask for all that the steps need, and then for `checks`."""

    def __init__(self, symbols: Symbols, names: Sequence[str]) -> None:
        self._symbols, self._names = symbols, names
        self._steps = {symbol: step for step, symbol in symbols.steps.items()}
        self._sources: dict[int, set[int]] = {}  # the inputs that each follows from
        for symbol, (_, operands) in self._steps.items():
            self._sources[symbol] = set().union(*map(self.sources, operands))
        self._needed: set[int] = set()

    def sources(self, symbol: int) -> set[int]:
        return {symbol} if self._symbols.is_input(symbol) else self._sources.get(symbol, set())

    def __getitem__(self, symbol: int | None) -> Any:
        """A symbol that C cannot work out is a constant, and the inputs that it follows from are fixed."""
        if symbol is None or not self.sources(symbol):
            return 1 if symbol is None else self._symbols.values[symbol]
        self._needed.add(symbol)
        return Name(f"n{symbol}")

    def shape(self, dims: Dims) -> tuple[Any, ...]:
        return tuple([self[dim] for dim in dims])

    def numbers_read(self) -> set[int]:
        """The inputs that are Python's numbers, and on which a kernel or an extent depends."""
        found = set().union(*map(self.sources, self._needed))
        return {k for k in found if type(self._symbols.values[k]) is not tuple}

    def checks(self, places: Mapping[int, int], narrow: set[int]) -> tuple[list[Definition | Apply], dict[int, DType]]:
        """Also the dtype of each input that is a number. `places` has the inputs that are operands, with their numbers.

        The floats among `narrow` are float32, unless the routine holds only for one value of theirs.
        """
        values, guarded = self._symbols.values, set(self._symbols.guarded)
        varying = {k for k in range(len(values)) if not self.sources(k).isdisjoint(places)}
        needed, spelled = self._needed | guarded, dict[int, Apply]()
        for symbol in sorted(varying, reverse=True):
            if symbol in needed and symbol in self._steps:
                if found := self._spelled(symbol, places, varying):
                    spelled[symbol] = found
                else:
                    guarded.update(self._steps[symbol][1])
                needed.update(self._steps[symbol][1])
        narrow = narrow.difference(*(self.sources(k) for k in guarded if type(values[k]) is not bool))
        numbers = [k for k in places if type(values[k]) is not tuple]
        dtypes = {k: INT64 if type(values[k]) is int else FLOAT32 if k in narrow else FLOAT64 for k in numbers}
        spelled |= {k: apply(f"kgen_{dtypes[k]}_number", Name("call"), places[k], values[k]) for k in numbers}
        return list(self._lines(places, spelled, needed, guarded & varying)), dtypes

    def _lines(
        self, places: Mapping[int, int], spelled: Mapping[int, Apply], needed: set[int], guarded: set[int]
    ) -> Iterator[Definition | Apply]:
        values = self._symbols.values
        for symbol, place in places.items():
            shape = values[symbol] if type(values[symbol]) is tuple else ()
            extents = tuple([n if n == 1 or symbol in guarded else Name("KGEN_ANY") for n in shape])
            yield apply("kgen_expect_shape", Name("call"), place, len(shape), extents)
        used = set(self._needed).union(*(self._steps[k][1] for k in spelled if k in self._steps))
        for symbol in sorted(needed):
            value, name = values[symbol], Name(f"n{symbol}")
            is_named = symbol in used and type(value) is not tuple and (symbol in spelled or symbol in self._needed)
            if is_named:
                yield Definition(name, type(value), spelled.get(symbol) or apply("", value))
            if symbol in guarded and symbol in spelled:
                found = name if is_named else spelled[symbol]
                test = found if value is True else apply("!", found) if value is False else apply("==", found, value)
                yield apply("kgen_expect", Name("call"), test)

    def _spelled(self, symbol: int, places: Mapping[int, int], varying: set[int]) -> Apply | None:
        values, (function, operands) = self._symbols.values, self._steps[symbol]
        if type(function) is operator.itemgetter:
            return apply("kgen_extent", Name("call"), places[operands[0]], function(range(len(values[operands[0]]))))
        kinds = {type(values[k]) for k in (symbol, *operands)}
        by_kind = _BY_KIND[int] if kinds == {int} else _BY_KIND[float] if type(values[symbol]) is float else {}
        name = _ON_ANY.get(function) or by_kind.get(function)
        if not name or not kinds <= {bool, int, float} or (function is math.log and len(operands) > 1):
            return None
        args = [self[k] if k in varying else values[k] for k in operands]
        return apply(name, *[Name("call")] * (name in _MAY_FAIL), *args)

    def shapes(self, places: Mapping[int, int]) -> tuple[str, bool]:
        """Those of the input arrays, with a letter for each extent that may vary, and whether they lack letters."""
        symbols, letters, shapes = self._symbols, dict[int, str](), []
        for k in (k for k in places if type(symbols.values[k]) is tuple):
            extents = []
            for dim, extent in zip(symbols.dims_of(k), symbols.values[k], strict=True):
                same = symbols.equals(dim) if dim else set()
                if same and symbols.guarded.isdisjoint({k, *same}) and all(map(self.sources, same)):
                    extents.append(letters.setdefault(min(same), chr(ord("a") + len(letters) % 26)))
                else:
                    extents.append(str(extent))
            shapes.append(f"{self._names[k]} ({', '.join(extents)})")
        has_axes = any(type(symbols.values[k]) is tuple and symbols.values[k] for k in places)
        return ", ".join(shapes), has_axes and not letters
