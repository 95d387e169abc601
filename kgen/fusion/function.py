"""A fused function: finds the recording that suits a call, or makes it."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any

import numpy as np
from numpy import empty, ndarray

from kgen import resources
from kgen.errors import shorten
from kgen.fusion import signatures
from kgen.fusion.launch import Launch, Shortcut
from kgen.fusion.recording import Recording, name_of, record
from kgen.fusion.surroundings import Surroundings
from kgen.fusion.values import Traced
from kgen.locks import delays_forks
from kgen.runtime import arrays, device, foreign, tensors, usage
from kgen.runtime.calls import DeviceReplays, keep
from kgen.runtime.device import DeviceArray
from kgen.runtime.library import library_of

_MOST_RECORDINGS = 32  # for one kind of call; they differ in the numbers that Python acted on


class Fused:
    """With a `folder`, its kernels are those of the package there."""

    function: Callable[..., Any]

    def __init__(self, function: Callable[..., Any], folder: str | None = None) -> None:
        if not callable(function):
            raise TypeError(f"fuse: expected a function, not {shorten(function)}")
        function = function.function if isinstance(function, Fused) else function
        functools.update_wrapper(self, function, updated=())
        self.function, self.library, self.name = function, library_of((), folder), name_of(function)
        if inspect.isfunction(function):
            self.__signature__ = _with_out(self.name, inspect.signature(function))
        self._forget()

    def __call__(self, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        if "torch._dynamo" in sys.modules and tensors.is_compiling():
            return tensors.uncompiled(self.__call__, *args, out=out, **kwargs)
        if self._surroundings.have_changed():
            self._forget()
        is_plain = args and type(args[0]) is ndarray and out is None and not kwargs
        if is_plain and (shortcut := self._shortcuts.get(args[0].shape)) and len(args) == shortcut.arity:
            shape, dtype = shortcut.shape, shortcut.dtype
            result = empty(shape, dtype) if shape else arrays.empty_like(args[0], dtype)
            operands = shortcut.operands(args + (result,))  # unpacking would go through a list
            if not shortcut.try_run(operands):
                return result
        values = [x.view() if type(x) is ndarray else x for x in (*args, *kwargs.values())]  # see `as_array`
        try:
            launch = self._launches.get(_key(values, kwargs))
        except (TypeError, ValueError):  # something cannot be hashed
            launch = None
        if launch and (out is None or type(out) is ndarray):
            result = launch(values, out)
            if is_plain and launch.shortcut:
                keep(self._shortcuts, args[0].shape, launch.shortcut)
            return result
        return self._replays.call((*values, tuple(kwargs), out), self._call_anew)

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<fused function {self.name}>"

    def __reduce__(self) -> Any:
        """By name where importing finds it. Else the function goes, under a name that pickle can look up."""
        module, name = getattr(self, "__module__", ""), getattr(self, "__qualname__", "")
        is_global: Any = functools.reduce(
            lambda owner, part: getattr(owner, part, None), name.split("."), sys.modules.get(module)
        )
        if is_global is not self and getattr(is_global, "function", None) is self.function:
            return Fused, (is_global, self.library.folder)
        if is_global is not self or not inspect.isfunction(self.function):
            return Fused, (self.function, self.library.folder)
        return name if module != "__main__" else (Fused, (self._twin, self.library.folder))

    @functools.cached_property
    def _twin(self) -> Any:
        """The function, as an attribute of this. cloudpickle sends it whole where the main script isn't run again."""
        function: Any = self.function
        twin = FunctionType(function.__code__, function.__globals__, None, function.__defaults__, function.__closure__)
        twin.__kwdefaults__, twin.__doc__ = function.__kwdefaults__, function.__doc__
        twin.__qualname__ = f"{function.__qualname__}._twin"
        return twin

    def launch_for(self, values: Sequence[Any], keywords: Sequence[str]) -> Launch:
        """`values` are as `normalised` gives them."""
        key = _key(values, keywords, normalised=True)
        if key not in self._launches:
            recording, slots = self.recording_for(values, keywords)
            return keep(self._launches, key, Launch(self.name, self.library, recording, slots, len(values)))
        return self._launches[key]

    def recording_for(self, values: Sequence[Any], keywords: Sequence[str]) -> tuple[Recording, list[Any]]:
        kind = (*keywords, *map(_kind, values))
        known = self._recordings.get(kind, [])
        for recording in known:
            if (slots := recording.tape.replay(values)) is not None:
                return recording, slots
        if not self._recordings:
            self._surroundings = Surroundings(self.function)  # some may have been defined only after it was
        recording = record(self.function, values, keywords)
        keep(self._recordings, kind, [recording, *known[:_MOST_RECORDINGS]])
        call = signatures.spell(self.name, values, keywords)
        for step in recording.all_steps:
            self.library.calls[step.kernel.spec.name] = call
            self._surroundings.watch(self.name, [leaf.source.array for leaf in step.inputs])
        if recording.steps and not (file := recording.steps[0].kernel.spec.file).startswith(resources.PACKAGE + os.sep):
            usage.note(file, "cuda" if any(type(value) is DeviceArray for value in values) else "c", call)
        slots = recording.tape.replay(values)
        assert slots is not None
        return recording, slots

    def normalised(self, value: Any) -> Any:
        """An array, a Python number, or a constant that the function sees as it is."""
        if type(value) in (int, float):
            return value
        if (
            isinstance(value, list | np.generic | ndarray)
            or device.recognise(self.name, value)
            or foreign.is_array(value)
        ):
            return arrays.as_array(self.name, value)
        try:
            hash(_part(value, False))
        except TypeError:
            advice = "pass each array as an argument of its own, and each constant as something hashable"
            raise TypeError(f"{self.name}: cannot take {shorten(value)}; {advice}") from None
        return value

    def _forget(self) -> None:
        self._launches: dict[tuple[object, ...], Launch] = {}
        self._shortcuts: dict[tuple[int, ...], Shortcut] = {}  # by the shape of the first argument
        self._recordings: dict[tuple[object, ...], list[Recording]] = {}
        self._replays = DeviceReplays(written=-1)
        self._surroundings = Surroundings(self.function)

    @delays_forks
    def _call_anew(self, arguments: Sequence[Any]) -> Any:
        *values, keywords, out = arguments
        count = len(values) - len(keywords)
        if any(isinstance(value, Traced) for value in values):  # it is part of another fused function
            result = self.function(*values[:count], **dict(zip(keywords, values[count:], strict=True)))
            return result if out is None else np.positive(result, out=out)
        if foreign.has_lazy(values):
            from kgen.lazy import fused

            return fused(self, values, keywords, out)
        given = list(map(self.normalised, values))
        return foreign.like_inputs(self.launch_for(given, keywords)(given, out), values, out)


def _key(values: Sequence[Any], keywords: Any, *, normalised: bool = False) -> tuple[object, ...]:
    """All that a launch depends on. Hashing it raises TypeError where the values have yet to be normalised."""
    return (*keywords, *[(x.dtype, x.shape) if type(x) is ndarray else _part(x, normalised) for x in values])


def _part(value: Any, normalised: bool) -> object:
    if type(value) is DeviceArray:
        return value.dtype, value.shape, "device"
    if type(value) is tuple:
        return tuple(_part(item, False) for item in value)
    if type(value) is float:
        return value.hex()
    if not normalised and (isinstance(value, Traced) or hasattr(type(value), "__dlpack__")):
        raise TypeError
    return type(value), value


def _kind(value: Any) -> object:
    """All that a trace depends on, besides its guards."""
    if type(value) in (ndarray, DeviceArray):
        return arrays.dtype_of(value.dtype), tuple(extent == 1 for extent in value.shape), type(value)
    return type(value) if type(value) in (int, float) else _part(value, True)


def _with_out(name: str, signature: inspect.Signature) -> inspect.Signature:
    if "out" in signature.parameters:
        raise TypeError(f"fuse: {name} has a parameter `out`; drop it and return the result, and callers can pass out=")
    parameters = [
        *signature.parameters.values(),
        inspect.Parameter("out", inspect.Parameter.KEYWORD_ONLY, default=None),
    ]
    return signature.replace(parameters=sorted(parameters, key=lambda parameter: parameter.kind))
