"""One traced call of a fused function: what it knows of its arrays, and what it may keep for later calls.

Work is put off until Python needs its values, or memory is about to be written. All that Python can still get at is
then flushed, so no pending array ever reads memory that has changed.
"""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple
from weakref import ref as weak

import numpy as np

from kgen import tuning
from kgen.frontend.scope.nodes import Leaf
from kgen.frontend.scope.unwrapping import Unwrapper
from kgen.frontend.tracing import errstate, sites, templates, tracers
from kgen.frontend.tracing.arrays import Array, new_array
from kgen.frontend.tracing.costs import MOST_REPLAYED, Work
from kgen.frontend.tracing.interpreter import Interpreter
from kgen.frontend.tracing.pending import Pending
from kgen.frontend.tracing.plans import Build, Kernels, Ref, inputs_of
from kgen.frontend.tracing.report import Event, Launched, Report
from kgen.frontend.tracing.stages import Staged
from kgen.frontend.tracing.tracers import Intercepted, Number, Proxy, Tracer, is_tracer
from kgen.function import backend_of
from kgen.ir.symbols import Symbols
from kgen.ir.tensor import Numbering, Tensor
from kgen.runtime import arrays, device, tensors, views
from kgen.runtime.recorder import Recorder
from kgen.schedule.scheduler import Options

_REVIEWED_EVERY = 64  # operations, where they are all known


class Settings(NamedTuple):
    options: Options
    strict: bool = False
    compares_identity: bool = False
    takes_symbols: bool = True  # in place of Python's numbers
    is_generic: bool = False  # it is to become a C function, so it must stay one graph for any numbers
    has_values: bool = True  # or else zeros stand in for them
    service: Callable[[Any], Any] = lambda found: found  # what is used in place of a library's object
    on_kernel: Callable[[str], None] = lambda _: None


class Trace:
    """With a `report`, it is a rehearsal. The recorder only runs the steps; a replay of the plan is what it keeps."""

    def __init__(
        self, recorder: Recorder, leaves: Sequence[Leaf], settings: Settings, places: sites.Sites, report: Report | None
    ) -> None:
        self.name, self.settings, self.sites, self.report = recorder.name, settings, places, report
        self.library, self.leaves = recorder.library, leaves
        self.symbols = Symbols(self.name, inputs_of(leaves))
        self.symbols.specialises = settings.options.specialises
        self.backend = next(filter(None, (backend_of(leaf.taken.now) for leaf in leaves)), None)
        self.on_host = all(_in_numpy(leaf) for leaf in leaves)
        self.has_tensors = any(tensors.is_tensor(leaf.node.value) and leaf.node.in_arguments for leaf in leaves)
        self.is_open, self.has_given_up = True, False
        self.is_held = False  # it must neither be cut nor given up, since a program is being run
        self.inner: Any = None  # the capture that takes its operations for now
        self.reason = ""  # why a later call cannot replay it
        self.needs_quiet = False  # a step could warn of a float error
        self.has_steps = False  # that are no kernels, or that write
        options = self.backend.options(settings.options) if self.backend else settings.options
        interpreter = Interpreter.of(recorder, leaves, self.symbols.values, self.backend)
        self.pending = Pending(self.symbols, interpreter, options, self._observe)
        self.costs, self.pending.observes_all = self.pending.costs, bool(report)
        on_device = (self.given(k) for k, leaf in enumerate(leaves) if type(leaf.array) is device.DeviceArray)
        self.pending.beside = next(on_device, None)
        self.recipes: dict[Any, Any] = {}  # for each operation that has been recorded, how to record it again
        self._arrays: list[weak[Array]] = []  # that have had tracers
        self._most_arrays = 1024
        self._path: tuple[int, ...] = ()  # of the last operation, once a loop is due to be cut
        self._errstate: object = None

    # ---- Proxies ----

    def proxy(self, k: int) -> Any:
        """For a leaf."""
        node, taken, array, _ = leaf = self.leaves[k]
        if array is None:
            return self._number(k, node.name)
        found = Array(array.dtype, self.symbols.dims_of(k))
        found.is_shared, found.leaves = True, frozenset([k])
        found.is_scalar, found.in_numpy = isinstance(taken.now, np.generic), _in_numpy(leaf)
        found.from_arguments = node.in_arguments
        variable = self.pending.variable(k)
        variable.holds_scalar = found.is_scalar
        if type(node.value) is np.ndarray and not self.report:
            variable.given = self.given(k)
        return self.tracer(self.pending.hold(found, variable, node.name, k))

    def _number(self, symbol: int, name: str = "number") -> Any:
        kind = tracers.ScalarNumber if isinstance(self.symbols.values[symbol], np.generic) else Number
        number = kind(self, symbol, name)
        return number if self.settings.takes_symbols else self.pin(number)

    def given(self, k: int) -> Ref:
        """The variable that has a leaf as it came."""
        return Ref(len(self.leaves) + k)

    def tracer(self, array: Array) -> Tracer:
        self._arrays.append(weak(array))
        return (tracers.ScalarTracer if array.is_scalar else tracers.ArrayTracer)(self, array)

    def shape_of(self, tracer: Tracer) -> Any:
        if not self.is_open:
            return self.real(tracer).shape
        self.symbols.shows_shapes = self.symbols.shows_ranks = True
        return tuple([1 if dim is None else self._number(dim, "extent") for dim in tracer._array.dims])

    def arithmetic(self, function: Callable[..., Any], *given: Any) -> Any:
        """On numbers, of which some are symbols. A test's outcome is guarded."""
        symbols = self.symbols
        if self.is_open:
            self.count(Work(1))
        if not self.is_open or any(isinstance(x, Number) and x._trace is not self for x in given):
            return function(*map(self.plain, given))
        operands = [x._symbol if isinstance(x, Number) else symbols.constant(x) for x in given]
        try:
            symbol = symbols.apply(function, *operands)
        except Exception:
            self.forbid_replay("its arithmetic raises an exception")
            raise
        if type(symbols.values[symbol]) in (int, float) or isinstance(symbols.values[symbol], np.number):
            return self._number(symbol)
        self.sites.trusts_others &= isinstance(symbols.values[symbol], bool | np.bool_)
        return symbols.pin(symbol)

    def pin(self, number: Number) -> Any:
        self.sites.trusts_others = False
        return self.symbols.pin(number._symbol)

    # ---- Where Python needs more than a graph ----

    def values(self, tracer: Tracer, what: str) -> Any:
        """An array or a scalar on the host, to be read at once."""
        array = tracer._array
        if self.is_open:
            self.refuse_if_strict(f"{what} needs an array's values", array.from_arguments)
            self.note_loop()
            self.pending.realise(array)
            array.is_shared, array.variable.is_writable = True, False  # Python may set its flags
            self.forbid_replay(f"{what} needs an array's values")
            self.note(f"values, for {what}")
        real = self.real(tracer)
        if not device.library_of(real):
            return real
        from kgen.frontend.tracing.devices import values_of

        return values_of(real)[()]

    def numbers(self, wanted: Sequence[Tensor], source: Array, what: str) -> list[int]:
        """Integers that kgen itself needs, and so `strict` allows."""
        found = [new_array(x, [source], self.on_host) for x in wanted]
        self._compute(found)
        for array in found:
            array.from_arguments = False
        return [int(self.values(self.tracer(array), what)) for array in found]

    def _compute(self, found: Sequence[Array]) -> None:
        self.pending.compute(found)

    def memory(self, tracer: Tracer) -> Any:
        """The real array. Python may write to it at any time from now on, so nothing can be put off any more."""
        if self.is_open and not self.on_host:
            if tracer._array.in_numpy or self.backend:
                return self.values(tracer, "a plain array")
            raise sites.cannot_trace("this needs a device array on the host", "use kgen.cuda.to_host outside")
        self.give_up("it needs an array's own memory")
        return self.real(tracer)

    def give_up(self, reason: str) -> None:
        """Leaves the rest of the call to NumPy, if that can do it."""
        if not self.is_open:
            return
        self.refuse_if_strict(reason, self.on_host)
        self.pending.flush()
        self.forbid_replay(reason)
        if self.on_host:
            self.note(f"plain NumPy from here on, since {reason}")
            self.reason, self.has_given_up = reason, True
            self.close()

    def refuse_if_strict(self, problem: str, applies: bool = True) -> None:
        if self.settings.strict and applies:
            raise sites.cannot_trace(problem, "do that outside the function, or fuse it without strict=True")

    def forbid_replay(self, reason: str) -> None:
        self.reason, self.pending.steps, self.sites.trusts_others = self.reason or reason, None, False

    def real(self, tracer: Tracer) -> Any:
        array = tracer._array
        if array.real is None:
            found = self.pending.value(self.pending.realise(array))
            return found[()] if array.is_scalar and type(found) is np.ndarray else found
        return array.real

    def plain(self, value: Any) -> Any:
        """What the plain function would have in its place."""
        if is_tracer(value):
            return value._trace.real(value) if not value._trace.is_open else value._trace.values(value, "a library")
        if isinstance(value, Number):
            return value._trace.pin(value)
        if type(value) is Intercepted:
            return value._target
        return value if templates.is_constant(value) else Unwrapper(self._plain_leaf, {})(value)

    def _plain_leaf(self, value: Any) -> Any:
        return self.plain(value) if isinstance(value, Proxy) else value

    def template(self, array: Array) -> Any:
        """For a library's function."""
        ref = self.pending.realise(array)
        is_ready = not (array.is_scalar and array.in_numpy) or array.variable.holds_scalar
        return ref if is_ready else Build(operator.getitem, (ref, ()))

    def note_write(self, array: Array) -> None:
        """Before it is made. PyTorch has to hear of it."""
        self.has_steps = True
        for k in array.leaves:
            if type(self.leaves[k].node.value) is list:
                self.forbid_replay("it writes to a list")
            elif tensors.is_tensor(given := self.leaves[k].node.value) and not self.report:
                tensors.check_writable(self.name, given, self.leaves[k].node.name)
                if self.is_open and self.leaves[k].is_out:  # its guards have made the checks
                    self.pending.call(tensors.note_written, self.given(k))
                elif self.is_open:
                    self.pending.call(tensors.prepare_write, self.name, self.given(k))
                else:
                    tensors.note_written(given)

    def close(self) -> None:
        """Tracers that are still about get their real arrays."""
        if self.is_open:
            self.pending.flush()
            for array in filter(None, [each() for each in self._arrays]):
                array.real = self.real(Tracer(self, array))
            self.pending.run()
            self.is_open = False

    def release(self) -> None:
        """Tracers that outlive the call must not keep its arrays alive."""
        self.is_open = self.has_tensors = False
        self.sites.root, self.leaves = None, ()
        self.forget_tensors()
        self.pending.release()

    # ---- Pacing ----

    def begin(self) -> None:
        """Before each operation."""
        if errstate.current() is not self._errstate and not self.is_held:
            self._errstate = errstate.current()
            if self.on_host and errstate.raises():
                self.give_up("float errors are set to raise")
        if self.pending.postponed:
            self.pending.flush()
        if self.costs.pending_cost < tuning.TURN_COST or not self.is_open or self.is_held or self.settings.is_generic:
            self._path = ()
            return
        before, self._path = self._path, self.sites.path()
        has_turned = bool(before) and self._path <= before
        if has_turned and self.costs.pending_cost < tuning.INNER_TURN_COST:
            has_turned = self.sites.loops_around(before) < 2
        if has_turned or self.costs.is_too_large:
            self.pending.is_in_loop |= has_turned
            if self.pending.has_work:
                self.note("a cut, so that " + ("turns share kernels" if has_turned else "a graph stays small"), ())
            self.pending.flush()
            self.costs.cut()

    def note_loop(self) -> None:
        """Before a flush. A loop's first turn is to have the kernels of the others."""
        self.pending.is_in_loop = self.pending.is_in_loop or self.sites.is_in_loop()

    def count(self, work: Work, is_known: bool = False) -> None:
        """After each."""
        costs = self.costs
        costs.add(work, is_known)
        if is_known and costs.operations % _REVIEWED_EVERY:
            return
        if len(self._arrays) > self._most_arrays:
            self._arrays = [each for each in self._arrays if each()]
            self._most_arrays = 2 * len(self._arrays) + 1024
        if self.pending.length > MOST_REPLAYED:
            self.forbid_replay(f"it has more than {MOST_REPLAYED} steps")
        if self.on_host and not self.settings.strict and not self.is_held:
            if costs.is_scalar_work:
                self.give_up("it works on single numbers")
            elif self.reason and costs.loses_much(self.pending.is_in_loop):
                self.give_up(f"{self.reason}, and its arrays are too small to gain")

    def forget_tensors(self) -> None:
        """Lets go of the arrays that they have as constants."""
        self.recipes.clear()
        self.symbols.views.clear()
        self.pending.forget_tensors()

    def note(self, title: str, lines: Iterable[sites.Line | None] | None = None) -> None:
        if self.report:
            found = filter(None, [sites.line()] if lines is None else lines)
            self.pending.note(Event(title, tuple(sorted(set(found)))))

    def _observe(self, seen: Staged | Event) -> None:
        if isinstance(seen, Staged):
            for kernels, numbering in seen.graphs:
                self._observe_kernels(kernels, numbering)
        elif self.report:
            self.report.events.append(seen)

    def _observe_kernels(self, kernels: Kernels, numbering: Numbering) -> None:
        schedule, extents = kernels.schedule, tuple([self.symbols.values[symbol] for symbol in kernels.extents])
        for step in schedule.steps:
            self.settings.on_kernel(step.kernel.spec.name)
        if not self.report:
            return
        targets = {k: x.source for k, x in kernels.targets.items() if x.source < len(self.leaves)}
        outs = {schedule.results[k]: self.leaves[x].array for k, x in targets.items()}
        for step, bound in zip(schedule.steps, views.bound(self.library, schedule, extents), strict=True):
            buffers = [view.buffer for view in bound.inputs + bound.outputs]
            memory = tuple(arrays.dtype_of(outs[x].dtype) if x in outs else x.dtype for x in buffers)
            self.report.launched.append(Launched(bound.kernel, memory))
            lines = (tensor.line for tensor, number in numbering.numbers.items() if number in step.nodes)
            title = (
                f"{step.kernel.over or step.kernel.spec.family if bound.along else 'map'} kernel {bound.kernel.name}"
            )
            self.report.events.append(Event(title, tuple(sorted(set(filter(None, lines))))))


def _in_numpy(leaf: Leaf) -> bool:
    return leaf.array is None or isinstance(leaf.taken.now, np.ndarray | np.generic)
