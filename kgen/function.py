"""The one dispatcher: each op and fused function finds the executable for a call here, or has it made."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from itertools import count
from sys import modules
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from numpy import ndarray

from kgen.locks import delays_forks
from kgen.runtime import executable, tensors
from kgen.runtime.executable import Executable
from kgen.runtime.library import Library
from kgen.runtime.native import MISS
from kgen.runtime.recorder import Recorder, Value, now
from kgen.toolchain.errors import BuildError

_MOST_RECENT = 8  # executables that C tries in turn, before Python looks for others
_MOST_ALIKE = 16  # for operands of the same types and shapes
_MOST_KEYS = 256  # they hold shapes, of which a program may have any number
_NO_ARRAYS = frozenset([bool, int, float, str, tuple, dict])


class Backend(Protocol):
    """Runs calls on the arrays of a library that has an evaluator of its own."""

    def call(self, op: Any, operands: Sequence[Any]) -> Any:
        """The result of an op."""

    def placeholder(self, name: str, array: Any) -> Any:
        """A NumPy array with the dtype and shape of one of its own."""

    def options(self, given: Any) -> Any:
        """For the scheduler."""

    def tracing(self, symbols: Any, leaves: Sequence[Any], out: Any) -> AbstractContextManager[None]:
        """Makes its own checks of a fused function's call."""

    def run(self, graph: Any, options: Any, sizes: Sequence[int], parameters: Sequence[Any]) -> list[Any]:
        """The results of a tensor graph."""

    def checked(self, array: Any, flag: Any, verify: Callable[[Any], None]) -> Any:
        """The same array, whose evaluation first gives the flag to `verify`."""


Labeller = Callable[[Any, Sequence[Any]], Any]  # makes an op's call on arrays with labels, or gives NotImplemented
T = TypeVar("T")

_backends: dict[tuple[str, str], Callable[[], Backend]] = {}
_labellers: dict[tuple[str, str], Callable[[], Labeller]] = {}

handled: "WeakValueDictionary[str, Any]" = WeakValueDictionary()
_numbers = count()
torch_hooks: dict[str, Callable[..., Any]] = {}  # "autograd" and "compiled" each take a function and its operands


def new_handle(owner: object) -> str:
    """What stands for a function or a package in torch.compile's graphs."""
    handled[handle := str(next(_numbers))] = owner
    return handle


def register_backend(module: str, array_class: str, load: Callable[[], Backend]) -> None:
    _backends[module, array_class] = load


def register_labeller(module: str, classes: Sequence[str], load: Callable[[], Labeller]) -> None:
    _labellers.update({(module, name): load for name in classes})


def backend_of(value: Any) -> Backend | None:
    return _registered(_backends, value)


def labeller_of(value: Any) -> Labeller | None:
    return _registered(_labellers, value)


def _registered(table: dict[tuple[str, str], Callable[[], T]], value: Any) -> T | None:
    for (module, name), load in table.items():
        if isinstance(value, getattr(modules.get(module), name, ())):
            return load()
    return None


class Function:
    """Takes its operands in order. A subclass says how a call is made in full."""

    detaches = False  # it takes tensors that require grad as it does others

    def __init__(self, name: str, library: Library) -> None:
        self.name, self.library, self.handle = name, library, new_handle(self)
        self._recent: tuple[Executable, ...] = ()
        self._kept: dict[tuple[object, ...], tuple[Executable, ...]] = {}
        self._run_first: Callable[[Any, Any], Any] = executable.run_first

    def __call__(self, *operands: Any) -> Any:
        if "torch._dynamo" in modules and tensors.is_compiling():
            return torch_hooks["compiled"](self.handle, *operands)
        result = self._run_first(self._recent, operands)
        return self._look_further(operands) if result is MISS else result

    def call_in_full(self, recorder: Recorder) -> Any:
        """Makes the call with the recorder's arguments. The result is a `Value`, if it is repeatable."""
        raise NotImplementedError

    def _look_further(self, operands: Sequence[Any]) -> Any:
        key = tuple([x.shape if type(x) is ndarray else x if x is None else _hint(x) for x in operands])
        for candidate in self._kept.get(key, ()):
            if (result := self._run_first((candidate,), operands)) is not MISS:
                self._recent = (candidate, *self._recent[: _MOST_RECENT - 1])
                return result
        recorder = Recorder(self.name, self.library, operands)
        try:
            result = self._through_autograd(recorder) or self.call_in_full(recorder)
        except tensors.RequiresGradError:  # one in a container, or a global
            if self.detaches:
                raise
            return torch_hooks["autograd"](self, *operands)
        if made := recorder.executable(result):
            self._keep(key, made, needs_speed=bool(recorder.addresses))
        return now(result)

    def _through_autograd(self, recorder: Recorder) -> Value | None:
        """If an operand requires grad."""
        found = [x for x in recorder.arguments if tensors.is_tensor(x.now) and tensors.needs_grad(x.now)]
        if not found or self.detaches or any(hasattr(type(x.now), "__kgen_call__") for x in recorder.arguments):
            return None
        recorder.same_type(found[0])
        recorder.same(recorder.attribute(found[0], "requires_grad"))
        recorder.same(recorder.call(modules["torch"].is_grad_enabled))
        recorder.commit()
        return recorder.call(torch_hooks["autograd"], self, *recorder.arguments)

    @delays_forks
    def _keep(self, key: tuple[object, ...], made: Executable, needs_speed: bool) -> None:
        if self._run_first is executable.run_first and (needs_speed or self.library.has_runtime):
            with suppress(BuildError):  # a device's kernels can do without a C compiler
                self._run_first = self.library.runtime.run_first
        if len(self._kept) >= _MOST_KEYS:
            self._kept.clear()
        self._kept[key] = (made, *self._kept.get(key, ())[: _MOST_ALIKE - 1])
        self._recent = (made, *self._recent[: _MOST_RECENT - 1])


def _hint(operand: Any) -> object:
    kind = type(operand)
    is_array = kind not in _NO_ARRAYS and (hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__"))
    return getattr(operand, "shape", None) if is_array else kind
