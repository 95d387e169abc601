"""Decides what becomes of each operation on tracers: an answer at once, part of the graph, or a library step."""

import math
import operator
from collections.abc import Mapping, Sequence
from typing import Any

from kgen.errors import TraceError
from kgen.frontend.numpy import creation
from kgen.frontend.numpy.dispatch import Method
from kgen.frontend.numpy.values import NoKernelError
from kgen.frontend.tracing import graphs, keys, pytorch, queries, recipes, sizes, steps, templates, views
from kgen.frontend.tracing.arrays import Array
from kgen.frontend.tracing.graphs import Recipe
from kgen.frontend.tracing.pending import remember
from kgen.frontend.tracing.trace import Trace
from kgen.frontend.tracing.tracers import Number, Tracer, is_tracer


class Tracing(Trace):
    """What tracers call."""

    small = 4096  # elements; on fewer, NumPy does the work that depends on no argument, so that it is done only once

    def apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.inner:
            return self.inner.apply(function, args, kwargs)
        if function is operator.setitem and self.is_open and views.is_assigned_back(*args):
            return None
        if self.is_open:
            self.begin()
        if not self.is_open:
            return steps.plainly(self, function, args, kwargs)
        tracers: list[Any] = []
        key: Any
        try:
            key = function, recipes.key_of((*args, *kwargs.values()) if kwargs else args, tracers), *kwargs
            recipe = self.recipes.get(key)
        except (recipes.UnlikeError, TypeError):
            key = recipe = None
        try:
            if recipe:
                try:
                    return self._follow(recipe, tracers, [x._array for x in tracers], True)
                except NoKernelError:  # the array that it writes to is read-only
                    pass
            return self._apply(function, args, kwargs, key)
        except Exception as error:
            self.forbid_replay(f"it raises a {type(error).__name__}")
            raise

    def _follow(self, recipe: Recipe, tracers: Sequence[Any], found: Sequence[Array], is_known: bool) -> Any:
        action, work, outs, _ = recipe
        result = action(self, found)
        self.count(work, is_known)
        if not outs:
            return result
        return tracers[outs[0]] if len(outs) == 1 else tuple([tracers[k] for k in outs])

    def method(self, tracer: Tracer, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.has_tensors:
            pytorch.check_method(tracer, name, args, kwargs)
        if name in ("reshape", "transpose") and len(args) > 1:
            args = [tuple(args)]
        if name == "flatten" and not args and not kwargs:
            return self.apply(Method("copy"), [self.apply(Method("ravel"), [tracer], {})], {})
        return self.apply(Method(name), (tracer, *args), kwargs)

    def no_attribute(self, tracer: Tracer, name: str) -> Exception:
        if self.has_tensors:
            pytorch.check_attribute(name)
        return AttributeError(f"'numpy.{tracer.__class__.__name__}' object has no attribute {name!r}")

    def _apply(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], key: Any = None) -> Any:
        given = list(templates.items((*args, *kwargs.values())))
        if any(map(self._is_anothers, given)):
            own = templates.mapped((tuple(args), dict(kwargs)), lambda x: self.plain(x) if self._is_anothers(x) else x)
            return self._apply(function, *own)
        if (answer := queries.answer(self, function, args, kwargs)) is not None:
            return answer
        if (sized := sizes.sized(self, function, args, kwargs)) is not None:
            return sized
        tracers, reason = [x for x in given if is_tracer(x)], ""
        found = [x._array for x in tracers]
        if self.has_tensors and found:
            pytorch.check_function(function)
        if not self._is_left_to_numpy(function, args, found, key):
            try:
                recipe = graphs.recipe(self, function, args, kwargs, found)
                if not found and self.on_host and recipe.work.elements <= self.small:
                    raise NoKernelError
                if key and recipe.can_repeat:
                    remember(self.recipes, key, recipe)
                return self._follow(recipe, tracers, found, False)
            except NoKernelError as error:
                reason = str(error)
            except (TypeError, ValueError, IndexError, OverflowError) as error:  # NumPy's own is the one to raise
                if self.settings.strict or isinstance(error, TraceError) or not all(x.in_numpy for x in found):
                    raise
                reason = str(error)
        return self._library_step(function, args, kwargs, reason)

    def _library_step(self, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any], reason: str) -> Any:
        return steps.library_step(self, function, args, kwargs, reason)

    def _is_anothers(self, value: Any) -> bool:
        return (is_tracer(value) or isinstance(value, Number)) and value._trace is not self

    def _is_left_to_numpy(self, function: Any, args: Sequence[Any], found: Sequence[Array], key: Any) -> bool:
        """Work on single elements, and that on small arrays which owe nothing to the arguments."""
        if not found:
            made = creation.FILLED if self.on_host else creation.FUNCTIONS  # on the host NumPy counts as quickly
            return function not in made or bool(self.backend) or (self.on_host and not self.symbols.specialises)
        is_element = function in (operator.getitem, operator.setitem) and keys.picks_element(args[0], args[1])
        if is_element and found[0].in_numpy and not self.settings.strict and not self._is_repeated(key):
            return function is operator.getitem or all(map(_is_in_memory, found[1:]))
        if not all(_is_in_memory(x) and x.in_numpy for x in found):
            return False
        if any(x.from_arguments for x in found):
            return not self.settings.strict and not any(x.dims or _is_leaf(x, len(self.leaves)) for x in found)
        is_small = all(math.prod(self.symbols.shape(x.dims)) <= self.small for x in found)
        return is_small or not (self.on_host and self.symbols.specialises)

    def _is_repeated(self, key: Any) -> bool:
        """Whether a loop over arrays has been at this element before, as at a boundary."""
        is_known = key in self.recipes
        remember(self.recipes, key, None)
        return bool(key) and is_known and self.costs.has_array_work


def _is_in_memory(array: Array) -> bool:
    return bool((array.root or array).variable)


def _is_leaf(array: Array, leaves: int) -> bool:
    return bool(array.variable and array.variable.ref < leaves)
