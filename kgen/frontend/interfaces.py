"""Whether a call of a fused function is one kernel on its inputs as they come, and which other calls are too.

Such a C function takes any rank, and `axis`. `kgen.frontend.portable` has all others. Which calls Python answers in
just that way is found by tracing the function on arrays of each rank. A function that never looks at a rank also
does so for inputs that lack leading axes, as long as its folds number their axes alike.
"""

import inspect
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import redirect_stdout, suppress
from typing import Any, NamedTuple

import numpy as np

from kgen.errors import TraceError
from kgen.frontend.fused import Fused
from kgen.frontend.numpy import values as operands
from kgen.frontend.numpy.values import NoKernelError, Scalar
from kgen.frontend.scope.nodes import Kind, Leaf, Node
from kgen.frontend.tracing import graphs, templates
from kgen.frontend.tracing.operations import Tracing
from kgen.frontend.tracing.sites import Sites
from kgen.frontend.tracing.trace import Settings
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Numbering
from kgen.runtime import arrays
from kgen.runtime.recorder import Recorder
from kgen.schedule.buffers import Step, natural
from kgen.schedule.forms import Form, Interface
from kgen.schedule.scheduler import schedule
from kgen.spec.model import Elemwise

HIGHEST_RANK = 8  # that is tried, besides the call's own

Shapes = Mapping[int, str]  # by the number of the argument, with `n` or `1` for each axis


class NoInterfaceError(Exception):
    """Its text is the reason."""


class Recording(NamedTuple):
    """A call as one graph, with nothing computed."""

    symbols: Symbols
    steps: Sequence[Step]
    slots: Sequence[int]  # for each input of the first step, the number of the argument
    acted_on: set[int]  # the arguments whose values or extents decided what the function did
    obstacle: str  # why an input is no argument


class Call(NamedTuple):
    function: Fused
    values: Sequence[Any]
    keywords: Sequence[str]  # of the last values

    @property
    def names(self) -> list[str]:
        return [*self.function.parameter_names(len(self.values) - len(self.keywords)), *self.keywords]

    @property
    def shapes(self) -> Shapes:
        arrays = {k: x for k, x in enumerate(self.values) if type(x) is np.ndarray}
        return {k: "".join("1" if extent == 1 else "n" for extent in x.shape) for k, x in arrays.items()}

    def given(self, name: str, value: Any) -> "Call":
        if name not in self.names:
            return self._replace(values=[*self.values, value], keywords=[*self.keywords, name])
        return self._replace(
            values=[value if own == name else x for own, x in zip(self.names, self.values, strict=True)]
        )

    def traced(self, shapes: Shapes, extent: int = 2) -> Recording | None:
        """On arrays of those shapes, unless the function refuses them."""
        values = list(self.values)
        for k, shape in shapes.items():
            values[k] = arrays.placeholder([extent if c == "n" else 1 for c in shape], values[k].dtype)
        with suppress(Exception):
            return self._replace(values=values).recorded()
        return None

    def attempted(self) -> Recording | str:
        """Or else the reason why it is not one graph."""
        try:
            return self.recorded()
        except NoInterfaceError as error:
            return str(error)

    def recorded(self) -> Recording:
        """Only the arguments are tracers. Python's own effects have no part in a C function."""
        fused, count = self.function, len(self.values) - len(self.keywords)
        recorder, options = Recorder(fused.name, fused.library, self.values), fused.options._replace(specialises=False)
        places = [k for k, x in enumerate(self.values) if type(x) in (np.ndarray, int, float)]
        nodes = [Node(Kind.LEAF, recorder.arguments[k], self.names[k], True) for k in places]
        leaves = [Leaf(node, node.source, node.value if type(node.value) is np.ndarray else None) for node in nodes]
        trace = Tracing(recorder, leaves, Settings(options, strict=True, is_generic=True), Sites((), True), None)
        given = [trace.proxy(places.index(k)) if k in places else x for k, x in enumerate(self.values)]
        try:
            with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
                result = fused.function(*given[:count], **dict(zip(self.keywords, given[count:], strict=True)))
            items = templates.items(result, records=True)
            numbering = Numbering([operands.as_tensor(trace.symbols, graphs.operand(trace, item)) for item in items])
        except (TraceError, NoKernelError) as error:
            raise NoInterfaceError(getattr(error, "problem", str(error))) from None
        steps = schedule(numbering.graph, options).steps
        inputs = [load.buffer.parameter for load in steps[0].inputs]
        sources = [None if k is None else numbering.parameters[k].attribute for k in inputs]
        obstacles = [_why_no_argument(source, len(leaves)) for source in sources]
        slots = [-1 if obstacle else places[source.order] for source, obstacle in zip(sources, obstacles, strict=True)]  # type: ignore[union-attr]
        acted_on = {places[k] for k in trace.symbols.inputs_acted_on()}
        return Recording(trace.symbols, steps, slots, acted_on, next(filter(None, obstacles), ""))


def _why_no_argument(given: Any, leaves: int) -> str:
    if given is None:
        return "it reads no argument"
    if given.order < leaves:
        return ""
    is_number = isinstance(given.source, Scalar)
    return (
        "its kernel takes a number that Python works out in each call"
        if is_number
        else "it reads an array that is no argument"
    )


def of(call: Call, recording: Recording, label: str) -> Interface:
    if reason := _obstacle(call, recording):
        raise NoInterfaceError(reason)
    (step,) = recording.steps
    if not step.spans and not recording.symbols.shows_ranks:
        return Interface(label)
    search = _Search(call, recording)
    if not (forms := search.forms()):
        follows = f"its `{search.parameter}` is not the one axis that it folds"
        raise NoInterfaceError(follows if search.parameter else "its kernel differs from one trace to the next")
    return Interface(label, forms, tuple(search.spans), search.refuses_empty, search.parameter)


def merged(first: Interface, second: Interface) -> Interface:
    """For two calls with one kernel. Where `axis` names an axis of either, the call with fewer axes has it."""
    if not first.forms or (second.forms and set(second.forms) <= set(first.forms)):
        return first
    forms = sorted(dict.fromkeys(first.forms + second.forms), key=lambda form: (form.rank, len(form.axes)))
    refuses_empty = first.refuses_empty or second.refuses_empty
    return first._replace(call=f"{first.call} or {second.call}", forms=tuple(forms), refuses_empty=refuses_empty)


def _obstacle(call: Call, recording: Recording) -> str:
    """Why running a kernel on the arguments as they come would not do what the recording does."""
    if len(recording.steps) != 1:
        return f"it takes {len(recording.steps)} kernels"
    if recording.obstacle:
        return recording.obstacle
    (step,) = recording.steps
    if step.kernel.over:
        return f"it has a {step.kernel.over} fold"
    for buffer, placement in step.inputs:
        if placement != natural(buffer.dims):
            return f"it moves the axes of {buffer.name}"
    for k in sorted(recording.acted_on & {*call.shapes, *recording.slots}):
        return f"Python acts on the {'extents' if k in call.shapes else 'value'} of {call.names[k]}"
    if any((order := [axis for axis in output.placement if axis]) != sorted(order) for output in step.outputs):
        return "it moves the axes of a result"
    whole = set(natural(step.dims)) - {0}
    for inputs, axes in [(step.inputs, whole), *(([step.inputs[k] for k in span], step.axes) for span in step.spans)]:
        if step.spans and not (inputs and whole & axes <= {axis for leaf in inputs for axis in leaf.placement}):
            return "a fold takes its shape from an array that it does not read"
    return ""


class _Search:
    """Finds the forms of the calls that come to one step."""

    def __init__(self, call: Call, recording: Recording) -> None:
        (step,), self._slots = recording.steps, recording.slots
        self._call, self._step, self._own = call, step, call.shapes
        self._rank = max(map(len, self._own.values()), default=0)
        arrays = frozenset(k for k, slot in enumerate(self._slots) if slot in self._own)
        self._least: dict[tuple[int | None, int, frozenset[int]], int] = {}  # by axis, rank and folded axes
        self.spans = list(dict.fromkeys(span & arrays or span for span in step.spans))
        self.parameter = "" if isinstance(step.kernel.spec, Elemwise) else self._axis_parameter()
        self.refuses_empty = False

    def forms(self) -> tuple[Form, ...]:
        found: list[Form] = []
        for rank in sorted({*range(HIGHEST_RANK + 1), self._rank}):
            for axis in [*range(-rank, rank), None] if self.parameter else [None]:
                for form in self._forms_for(rank, axis):
                    _extend(found, form)
        if self.spans and not self.parameter and all(len(form.axes) == form.rank for form in found):
            return tuple(form._replace(axis=range(0)) if form.rank else form for form in found)
        return tuple(found)

    def _forms_for(self, rank: int, axis: int | None) -> list[Form]:
        call, found = self._call.given(self.parameter, axis) if self.parameter else self._call, list[Form]()
        for shapes in self._candidates(call, rank):
            has_rank = shapes == self._own or max(len(shapes.get(slot, "")) for slot in self._slots) == rank
            is_new = has_rank and not any(self._covers(form, shapes) for form in found)
            if is_new and (form := self._form(call, shapes, axis)):
                if self.spans and not self.refuses_empty:
                    self.refuses_empty = not call.traced(shapes, extent=0)
                found.append(form)
        return found

    def _candidates(self, call: Call, rank: int) -> Iterator[Shapes]:
        """The most general come first."""
        own, full = self._own, "n" * rank
        yield dict.fromkeys(own, full)
        largest = {k for k, shape in own.items() if len(shape) == self._rank}
        padded = {k: shape.rjust(rank, "n" if k in largest else "1")[-rank:] * bool(rank) for k, shape in own.items()}
        yield padded
        per_row = {
            k
            for k, load in zip(self._slots, self._step.inputs, strict=True)
            if self._step.axes.isdisjoint(load.placement)
        }
        if self.spans and per_row & own.keys():
            axes = _folded(call.traced(dict.fromkeys(own, full)))
            kept = "".join("1" if axis in axes else "n" for axis in range(-rank, 0))
            yield {k: kept if k in per_row else full for k in own}
        yield {k: padded[k] if k in largest else own[k] for k in own}
        for k in own:
            yield {other: full if other == k else full[:1] for other in own}
            yield {other: full[:1] if other == k else full for other in own}

    def _form(self, call: Call, shapes: Shapes, axis: int | None) -> Form | None:
        if not (recording := call.traced(shapes)) or _obstacle(call, recording):
            return None
        (step,), slots = recording.steps, self._slots
        if (step.kernel.name, recording.slots, step.spans) != (self._step.kernel.name, slots, self._step.spans):
            return None
        rank = max(len(shapes.get(slot, "")) for slot in slots)
        is_loose = not recording.symbols.shows_ranks and all(len(shape) == rank for shape in shapes.values())
        words = tuple("~" * is_loose + shapes[slot] if slot in shapes else "~" + "1" * rank for slot in slots)
        if not self.spans:
            return Form(rank, words)
        axes, least = frozenset(rank + each for each in step.axes if each >= -rank), 0
        if is_loose and any(len(span) < len(slots) for span in self.spans):
            least = self._least[axis, rank, step.axes] = self._least.get((axis, rank - 1, step.axes), rank)
        if not self.parameter and rank:
            return Form(rank, words, axes, range(-rank, rank), least) if axes else None
        if axis is not None and not -rank <= axis < rank:
            return None
        value, named = (rank, set(range(rank))) if axis is None else (axis, {axis % rank})
        return Form(rank, words, axis=range(value, value + 1), least_rank=least) if axes == named else None

    def _covers(self, form: Form, shapes: Shapes) -> bool:
        """As the C library would decide it."""
        given = [shapes.get(slot, "") for slot in self._slots]
        ranks = (max(len(given[k]) for k in span) for span in self.spans)
        fits = all(_fits(shape, word) for shape, word in zip(given, form.shapes, strict=True))
        return fits and max(map(len, given)) == form.rank and all(rank >= form.least_rank for rank in ranks)

    def _axis_parameter(self) -> str:
        """The one named `axis`, or else the first that acts as one."""
        call = self._call
        values = {name: each.default for name, each in inspect.signature(call.function.function).parameters.items()}
        values |= dict(zip(call.names, call.values, strict=True))
        inputs = {call.names[slot] for slot in self._slots}
        options = [name for name, x in values.items() if (x is None or type(x) in (int, tuple)) and name not in inputs]
        if "axis" in options:
            return "axis"
        shapes = self._own if self._rank > 1 else dict.fromkeys(self._own, "nn")
        for name in options:
            if all(_folded(call.given(name, axis).traced(shapes)) == {axis} for axis in (-2, -1)):
                return name
        return ""


def _folded(recording: Recording | None) -> frozenset[int]:
    return next((step.axes for step in recording.steps if step.spans), frozenset()) if recording else frozenset()


def _fits(shape: str, word: str) -> bool:
    axes = word.removeprefix("~")
    has_rank = len(shape) <= len(axes) if word != axes else len(shape) == len(axes)
    return has_rank and all(own in ("1", allowed) for own, allowed in zip(shape[::-1], axes[::-1], strict=False))


def _extend(forms: list[Form], new: Form) -> None:
    """Forms that differ only in neighbouring values of `axis` become one."""
    for k, form in enumerate(forms):
        if form._replace(axis=new.axis) == new and (form == new or form.axis.stop == new.axis.start):
            forms[k] = form._replace(axis=range(form.axis.start, new.axis.stop))
            return
    forms.append(new)
