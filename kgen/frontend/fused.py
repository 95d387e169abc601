"""A fused function: replays a plan where that is proved safe, and otherwise runs its Python."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from kgen import resources
from kgen.errors import TraceError, shorten
from kgen.frontend import history, signatures
from kgen.frontend.scope import leaves
from kgen.frontend.scope.nodes import Leaf, Scope
from kgen.frontend.scope.survey import survey
from kgen.frontend.tracing import calls, errstate, interpreter, plain
from kgen.frontend.tracing.operations import Tracing
from kgen.frontend.tracing.report import Report
from kgen.frontend.tracing.sites import Sites
from kgen.frontend.tracing.trace import Settings
from kgen.frontend.tracing.tracers import Number, Tracer
from kgen.function import Function, torch_hooks
from kgen.runtime import device, tensors, usage
from kgen.runtime.library import library_of
from kgen.runtime.native import MISS
from kgen.runtime.recorder import Recorder
from kgen.schedule.scheduler import Options

_VARIANTS_IN_A_PACKAGE = 32  # it may have been built with a kernel for each
_NO_OUT: Any = object()


class Made(NamedTuple):
    """What stands in for the code of a function that kgen has put together. That has it as `__kgen_made__`."""

    file: str  # that asked for it
    operands: Sequence[str]  # of a typical call, as `signatures` spells them


class Fused(Function):
    """With a `folder`, its kernels are those of the package there."""

    function: Callable[..., Any]
    strict: bool
    may_run_plain = True

    def __init__(self, function: Callable[..., Any], folder: str | None = None, strict: bool = False) -> None:
        if not callable(function):
            raise TypeError(f"fuse: expected a function, not {shorten(function)}")
        if isinstance(function, Fused):
            strict, function = strict or function.strict, function.function
        super().__init__(str(getattr(function, "__name__", "fused")), library_of((), folder))
        functools.update_wrapper(self, function, updated=())
        self.function, self.strict = function, strict
        self._parameters = _parameters(function)
        self.has_own_out = inspect.isfunction(function) and any(each.name == "out" for each in self._parameters)
        self.made: Made | None = getattr(function, "__kgen_made__", None)
        if (inspect.isfunction(function) or self.made) and not self.has_own_out:
            out = inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None)
            parameters = sorted([*self._parameters, out], key=lambda parameter: parameter.kind)
            self.__signature__ = inspect.signature(function).replace(parameters=parameters)
        doc = (inspect.getdoc(function) or "").partition("\n\n")[0] if inspect.isfunction(function) else ""
        file = self.made.file if self.made else getattr(getattr(function, "__code__", None), "co_filename", "")
        self.options = Options(self.name, doc, file, specialises=not folder, holds_numbers=bool(self.made))
        self._history = history.History(_VARIANTS_IN_A_PACKAGE if folder else 1)
        self._noted, self._is_inlined = set[tuple[str, str]](), False

    def __call__(self, /, *args: Any, out: Any = _NO_OUT, **kwargs: Any) -> Any:
        if out is _NO_OUT:
            out = None
        elif self.has_own_out:
            kwargs["out"], out = out, None
        operands = (*args, kwargs or None, out)
        if "torch._dynamo" in sys.modules and tensors.is_compiling():
            return torch_hooks["compiled"](self.handle, *operands)
        result = self._run_first(self._recent, operands)
        return self._look_further(operands) if result is MISS else result

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<fused function {self.name}>"

    def __kgen_inlined__(self) -> "Fused":
        """A copy for use within another's trace."""
        inlined = object.__new__(Fused)
        vars(inlined).update(vars(self), _is_inlined=True, _recent=(), _kept={})
        return inlined

    def __reduce__(self) -> Any:
        """By name where importing finds it. Else the function goes, under a name that pickle can look up."""
        module, name = getattr(self, "__module__", ""), getattr(self, "__qualname__", "")
        is_global: Any = functools.reduce(
            lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)
        )
        if is_global is not self and getattr(is_global, "function", None) is self.function:
            return Fused, (is_global, self.library.folder, self.strict)
        if is_global is not self or not inspect.isfunction(self.function):
            return Fused, (self.function, self.library.folder, self.strict)
        return name if module != "__main__" else (Fused, (self._twin, self.library.folder, self.strict))

    @functools.cached_property
    def _twin(self) -> Any:
        """The function, as an attribute of this. cloudpickle sends it whole where the main script isn't run again."""
        function: Any = self.function
        twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
        twin.__kwdefaults__, twin.__doc__ = function.__kwdefaults__, function.__doc__
        twin.__qualname__ = f"{function.__qualname__}._twin"
        return twin

    def parameter_names(self, count: int) -> list[str]:
        names = [each.name for each in self._parameters if each.kind <= each.VAR_POSITIONAL] or ["x"]
        return [names[min(k, len(names) - 1)] for k in range(count)]

    def call_in_full(self, recorder: Recorder) -> Any:
        *args, kwargs, out = [x.now for x in recorder.arguments]
        kwargs = kwargs or {}
        is_inlined = self._is_inlined or any(isinstance(x, Tracer | Number) for x in (*args, *kwargs.values()))
        if is_inlined or ((sketch := history.sketch_of(args, kwargs)) in self._history.plain and self.may_run_plain):
            recorder.is_repeatable = False
            result = errstate.quietly(self.function, *args, **kwargs)
            return result if out is None else plain.deliver(self.name, result, out)
        scope = self.survey(recorder)
        if self.why_plain(scope):
            recorder.is_repeatable = False
            if scope.obstacle and not scope.is_nested:
                self._history.leave_to_numpy(scope, sketch)
            return plain.call(self.name, scope, out)
        if found := self._history.plan_for(scope, sketch):
            return interpreter.replay(found[0], recorder, scope.leaves, found[1])

        settings = self.settings(scope)
        if self.library.folder or usage.is_on():
            target = "cuda" if any(device.library_of(leaf.taken.now) for leaf in scope.leaves) else "c"
            note = functools.partial(self._note_kernel, signatures.spell(self._name_in_module(), args, kwargs), target)
            settings = settings._replace(on_kernel=note)
        trace = self.trace(recorder, scope.leaves, settings, scope, self._history.steady_numbers(scope))
        arrays = [leaf.taken.now for leaf in scope.leaves]
        with trace.backend.tracing(trace.symbols, arrays, out) if trace.backend else nullcontext():
            result, plan = calls.call(trace, scope, out)
        self._history.note(scope, sketch, trace, None if trace.backend else plan)
        if plan and result is calls.NOT_RUN:
            return interpreter.replay(plan, recorder, scope.leaves, plan.symbols.values)
        recorder.is_repeatable = False
        return result

    def survey(self, recorder: Recorder) -> Scope:
        scope = survey(recorder, self.function, self.parameter_names(len(recorder.arguments) - 2))
        errstate.guard(recorder)
        return scope

    def why_plain(self, scope: Scope) -> str:
        """Why a call has to be left to NumPy, if it has and can be."""
        if scope.is_nested:
            return "it is part of another fused function"
        if any(leaves.is_elsewhere(leaf.taken.now) for leaf in scope.leaves):
            return ""
        if self.strict and scope.obstacle:
            code = getattr(self.function, "__code__", None)
            place = f"{code.co_filename}:{code.co_firstlineno}: " if code else ""
            raise TraceError(f"{place}{self.name} cannot be traced, since {scope.obstacle}; drop strict=True")
        return scope.obstacle or "float errors are set to raise" * errstate.raises()

    def settings(self, scope: Scope) -> Settings:
        return Settings(self.options, self.strict, scope.reads.compares_identity, scope.takes_symbols)

    def trace(
        self,
        recorder: Recorder,
        inputs: Sequence[Leaf],
        settings: Settings,
        scope: Scope,
        steady: Sequence[Any],
        report: Report | None = None,
    ) -> Tracing:
        """Of the scope's numbers, only those that are `steady` are built into kernels."""
        constants = [*scope.reads.numbers, *((type(number), number) for number in steady)]
        return Tracing(recorder.aside(), inputs, settings, Sites(constants, len(steady) == len(scope.numbers)), report)

    def _name_in_module(self) -> str:
        """Several functions that kgen has made may have one name, so each goes by its variable's."""
        variables = dict(getattr(sys.modules.get(self.__module__), "__dict__", {})) if self.made else {}
        own = (name for name, x in variables.items() if type(x) is Fused and x.function is self.function)
        return next((name for name in own if not name.startswith("_")), self.name)

    def _note_kernel(self, call: str, target: str, kernel: str) -> None:
        """For the message about a missing binary, and for KGEN_TRACE."""
        if (kernel, target) not in self._noted and not self.options.file.startswith(resources.PACKAGE + os.sep):
            self._noted.add((kernel, target))
            self.library.calls[kernel] = call
            usage.note(self.options.file, target, call)


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        return list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        return []
