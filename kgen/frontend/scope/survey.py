"""Finds all that a call of a fused function can read, and guards it.

A function gets at things only by the names in its bytecode. So the survey starts from the function and the arguments,
and follows each global that some function names, each attribute that any does, each cell and each item. It may find
more than the call reads, but never less. What it cannot see through is an obstacle.
"""

import builtins
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from kgen.frontend.scope import bytecode, classes, leaves, libraries, verdict
from kgen.frontend.scope.libraries import Role
from kgen.frontend.scope.nodes import PARTS, Kind, Leaf, Node, Scope, contents, slots_of
from kgen.function import backend_of
from kgen.locks import delays_forks
from kgen.runtime import arrays, guards
from kgen.runtime.executable import SAME
from kgen.runtime.recorder import Recorder, Value, now

MOST_NODES, MOST_DEPTH = 2000, 60

_DICTS, _LISTS = (dict, OrderedDict, defaultdict, Counter), (list, deque, set)
_NEVER_THE_USERS = frozenset([*sys.stdlib_module_names, "numpy", "scipy"])


@delays_forks
def survey(recorder: Recorder, function: Any, names: Sequence[str]) -> Scope:
    """The recorder's arguments are those that `names` has, then a dict of the others or None, and then `out`."""
    walk = _Walk(recorder, str(getattr(function, "__module__", "")).partition(".")[0])
    walk.call(function, names)
    verdict.judge(walk.scope, recorder, walk.direct)
    return walk.scope


class _Walk:
    """`home` is the function's own package, which is the user's even if it is installed."""

    def __init__(self, recorder: Recorder, home: str) -> None:
        self.scope, self._recorder, self._home, self._depth = Scope(), recorder, home, 0
        self.direct: list[Node] = []  # that are got at by other ways than globals, cells and arguments
        self._known: dict[int, tuple[int, Node]] = {}  # by the objects' identities, with their places
        self._owners: list[Node] = []  # of attributes
        self._called: set[type] = set()  # the classes that have been found as such, and not through an instance

    def call(self, function: Any, names: Sequence[str]) -> None:
        scope, recorder, (*args, kwargs, out) = self.scope, self._recorder, self._recorder.arguments
        given: dict[Any, Value] = dict(enumerate(args))
        if kwargs.now is None:
            recorder.same(kwargs)
        else:
            given |= {key: recorder.item(kwargs, key) for key in self._measure(tuple, kwargs)}
        scope.function, found = self._visit(function, "", in_arguments=False), {}
        for key in sorted(given, key=lambda key: type(given[key].now) is list):
            if type(given[key].now) is list:  # its meaning depends on all the names
                self._settle()
            name, is_leaf = names[key] if isinstance(key, int) else key, leaves.is_argument(given[key].now, scope.reads)
            found[key] = self._leaf(given[key], name, True) if is_leaf else self._visit(given[key], name, True, True)
        scope.arguments = {key: found[key] for key in given}
        if not backend_of(out.now):
            arrays.as_targets(recorder.name, out.now, None)
        scope.out = [self._leaf(item, "out", False, is_written=True) for item in guards.items(recorder, out)]
        scope.key.append(len(scope.out))
        self._settle()

    # ---- Guards. The key says the same as they do, so that a plan can be found by it. ----

    def _node(self, kind: Kind, source: Any, name: str, in_arguments: bool = False) -> Node:
        node = Node(kind, source, name, in_arguments)
        if kind not in (Kind.CONSTANT, Kind.LEAF):
            self._known[id(node.value)] = len(self.scope.nodes), node
        self.scope.nodes.append(node)
        self.scope.key.append(kind)
        return node

    def _fixed(self, source: Any) -> Any:
        """Guards the very object, and gives that."""
        if type(source) is Value:
            self._recorder.same(source)
        self.scope.key.append(_Identity(now(source)))
        return now(source)

    def _measure(self, function: Callable[..., Any], *sources: Any) -> Any:
        """Guards something of an object, such as its type or its length, and gives that."""
        result = self._recorder.call(function, *sources)
        (self._recorder.same if function is type else self._recorder.equal)(result)
        self.scope.key.append(result.now)
        return result.now

    # ---- Values ----

    def _visit(self, source: Any, name: str, in_arguments: bool, floats_vary: bool = False) -> Node:
        scope, value = self.scope, now(source)
        if id(value) in self._known:
            place, node = self._known[id(value)]
            if type(source) is Value:
                self._recorder.guard(SAME, source, node.source)
            if node.kind == Kind.CLASS and name != "__class__":
                self._called.add(value)
            scope.key.append(place)
            return node
        found, size = None, len(value) if type(value) in (*_DICTS, *_LISTS, tuple) else 0
        if hasattr(type(value), "__kgen_call__"):
            scope.is_nested |= value.__kgen_is_open__()
        elif len(scope.nodes) + size > MOST_NODES or self._depth > MOST_DEPTH:
            scope.refuse(f"it can get at more than {MOST_NODES} objects, or at some {MOST_DEPTH} deep")
        else:
            self._depth += 1
            found = self._data(source, name, in_arguments, floats_vary) or self._code(source, name, in_arguments)
            self._depth -= 1
        if not found:
            scope.refuse(f"it can get at {name or 'itself'}, a {type(value).__name__} that kgen cannot see into")
        return found or self._node(Kind.CONSTANT, source, name, in_arguments)

    def _data(self, source: Any, name: str, in_arguments: bool, floats_vary: bool) -> Node | None:
        value = now(source)
        is_scalar = (type(value) is float and floats_vary) or (in_arguments and isinstance(value, np.number | np.bool_))
        if is_scalar or leaves.is_array(value):
            return self._leaf(source, name, in_arguments)
        if type(value) in (*_DICTS, *_LISTS) or (isinstance(value, tuple) and not getattr(value, "__dict__", None)):
            return self._container(source, name, in_arguments, floats_vary and not isinstance(value, tuple))
        if isinstance(value, Enum):
            self.direct.append(self._visit(type(value), "__class__", False))
        if isinstance(value, Enum) or classes.is_accessor(value) or libraries.is_op(value) or _is_frozen(value):
            return self._node(Kind.CONSTANT, self._fixed(source), name)
        if isinstance(value, type) or type(source) is not Value or not guards.constant(self._recorder, source):
            return None
        if isinstance(value, int | float | np.number) and type(value) is not bool and name:
            self.scope.numbers.append(value)
            self.scope.key.append(type(value))
        else:
            self.scope.key += type(value), value if type(value) in (str, bytes) else repr(value)
        return self._node(Kind.CONSTANT, source, name)

    def _leaf(self, source: Value, name: str, in_arguments: bool, is_written: bool = False) -> Node:
        taken, array = leaves.taken(self._recorder, source, is_written)
        self.scope.key.append(type(source.now))
        if array is not None:
            self.scope.key += type(array), array.dtype, tuple([extent == 1 for extent in array.shape])
        self.scope.leaves.append(Leaf(self._node(Kind.LEAF, source, name, in_arguments), taken, array, is_written))
        return self.scope.leaves[-1].node

    def _container(self, source: Value, name: str, in_arguments: bool, floats_vary: bool) -> Node:
        value, recorder = source.now, self._recorder
        kind = Kind.TUPLE if isinstance(value, tuple) else Kind.DICT if isinstance(value, dict) else Kind.LIST
        node = self._node(kind, source, name, in_arguments)
        self._measure(type, source)
        if kind == Kind.DICT or type(value) is set:
            if not _is_frozen(frozenset(value)):  # the sandbox's copy of such a key would not be found
                self.scope.refuse(f"{name} is keyed by objects")
                return node
            guards.constant(recorder, keys := recorder.call(tuple, source))
            recorder.equal(keys)
            self.scope.key += keys.now, repr(keys.now)
        else:
            self._measure(len, source)
        for key in list(value) if kind == Kind.DICT else () if type(value) is set else range(len(value)):
            is_option = kind == Kind.TUPLE and type(value[key]) is int  # such as an axis, which no kernel reads
            label = "" if is_option else key if type(key) is str else name
            node.children[key] = self._visit(recorder.item(source, key), label, in_arguments, floats_vary)
        if type(value) is defaultdict:
            self.direct.append(self._visit(recorder.attribute(source, "default_factory"), name, False))
        elif kind == Kind.TUPLE and type(value) is not tuple:
            self.direct.append(self._visit(type(value), "__class__", False))
        return node

    # ---- Code ----

    def _code(self, source: Any, name: str, in_arguments: bool) -> Node | None:
        value = now(source)
        if isinstance(value, ModuleType):
            node = self._node(Kind.MODULE, self._fixed(source), name)
            node.children["__dict__"] = self._namespace(vars(value), name, has_attributes=True)
            return node
        if type(value) is FunctionType and any(map(self._is_users, (value, getattr(value, "__wrapped__", None)))):
            return self._function(source, name, in_arguments and not vars(value))
        if self._is_users(value):
            return self._class(source, name)
        if self._is_instance(value):
            return self._instance(source, name, in_arguments)
        if role := libraries.role_of(value):
            return self._library(source, name, role)
        if type(value) not in PARTS:
            return None
        node = self._node(Kind.CALLABLE, source, name, in_arguments)
        self._measure(type, source)
        for part in PARTS[type(value)]:
            node.children[part] = self._visit(self._recorder.attribute(source, part), name, in_arguments)
        return node

    def _is_users(self, value: Any) -> bool:
        """Whether it is a function or a class whose code is to be read."""
        if not isinstance(value, FunctionType | type):
            return False
        is_own = self._home not in _NEVER_THE_USERS and libraries.home_of(value) == self._home
        return is_own or not libraries.is_installed(value) or libraries.is_numpy_code(value)

    def _is_instance(self, value: Any) -> bool:
        """Whether all its state is in its attributes."""
        kind = type(value)
        if classes.is_namespace(kind) or hasattr(kind, "__kgen_inlined__"):
            return True
        bases = kind.__mro__[:-1]
        return self._is_users(kind) and all(self._is_users(x) or x.__module__ in ("abc", "typing") for x in bases)

    def _library(self, source: Any, name: str, role: Role) -> Node:
        """What has effects is guarded by its type alone, since a plan that uses it is never replayed."""
        value, scope = now(source), self.scope
        if role == Role.EFFECTFUL and libraries.is_service(getattr(value, "__self__", value)):
            self._measure(type, source)
        elif hasattr(value, "__self__") and not isinstance(value.__self__, ModuleType):  # a new object each time
            self._measure(now, source)
        else:
            source = self._fixed(source)
        scope.takes_symbols &= role != Role.EXACT
        scope.effect = scope.effect or f"it can call {name}" * (role == Role.LOGS)
        node = self._node(Kind.LIBRARY if role in (Role.PURE, Role.EFFECTFUL) else Kind.CONSTANT, source, name)
        if self._is_users(wrapped := getattr(value, "__wrapped__", None)):
            self.direct.append(self._visit(wrapped, name, False))
        return node

    def _function(self, source: Any, name: str, by_parts: bool) -> Node:
        """One that an argument holds is guarded by its parts, so that the executable does not keep it alive."""
        recorder, function = self._recorder, now(source)
        if by_parts:
            self._measure(type, source)
            self._measure(len, recorder.call(vars, source))
            self._measure(getattr, source, "__name__")
            self._fixed(recorder.attribute(source, "__globals__"))
        node = self._node(Kind.FUNCTION, source if by_parts else self._fixed(source), name, by_parts)
        reads = bytecode.reads_of(self._fixed(recorder.attribute(node.source, "__code__")))
        self.scope.reads |= reads
        namespace = node.children["__globals__"] = self._namespace(function.__globals__, "", has_attributes=False)
        node.children["__dict__"] = self._namespace(vars(function), name, has_attributes=True)
        for part in (part for part in ("__defaults__", "__kwdefaults__") if getattr(function, part)):
            node.children[part] = self._visit(recorder.attribute(node.source, part), "default", False)
        cells: Any = recorder.attribute(source, "__closure__") if by_parts else function.__closure__
        for k, variable in enumerate(function.__code__.co_freevars):
            node.children[k] = self._cell(recorder.item(cells, k) if by_parts else cells[k], variable, by_parts)
        for variable in sorted(reads.globals):
            self._look_up(namespace, variable)
        for module in sorted(reads.imports | {path.partition(".")[0] for path in reads.imports}):
            if module in sys.modules:
                self.direct.append(self._visit(sys.modules[module], module, False))
            else:
                self.scope.refuse(f"it imports {module}")
        return node

    def _cell(self, source: Any, name: str, in_arguments: bool) -> Node:
        if id(now(source)) in self._known:
            return self._visit(source, name, in_arguments)
        node = self._node(Kind.CELL, source, name, in_arguments)
        if contents(node, node.value):
            node.children[0] = self._visit(self._recorder.attribute(source, "cell_contents"), name, in_arguments)
        else:
            self.scope.effect = f"{name} has no value yet"
        return node

    def _class(self, source: Any, name: str) -> Node:
        kind = now(source)
        node = self._node(Kind.CLASS, self._fixed(source), kind.__name__)
        self._owners.append(node)
        self._called.update([kind] * (name != "__class__"))
        self._measure(len, vars(kind))
        if classes.has_hooks(kind):
            self.scope.refuse(f"the class {kind.__name__} has hooks that may do anything")
        for base in kind.__bases__:
            node.children[base] = self._visit(base, name, False)
        self.direct += [self._visit(factory, "a default_factory", False) for factory in classes.factories(kind)]
        return node

    def _instance(self, source: Any, name: str, in_arguments: bool) -> Node:
        value, node = now(source), self._node(Kind.INSTANCE, source, name, in_arguments)
        self._measure(type, source)
        self._owners.append(node)
        if hasattr(value, "__kgen_inlined__"):
            self._attributes(node, ["function"])
            return node
        if self._is_users(type(value)):
            self.direct.append(self._visit(type(value), "__class__", False))
        if hasattr(value, "__dict__"):
            self._measure(tuple, self._recorder.call(vars, source))
        self._attributes(node, classes.fields_of(value))
        return node

    # ---- Names ----

    def _namespace(self, names: dict[str, Any], name: str, *, has_attributes: bool) -> Node:
        node = self._known[id(names)][1] if id(names) in self._known else self._node(Kind.NAMESPACE, names, name)
        if node.kind != Kind.NAMESPACE:
            self.scope.refuse("it can get at a module's own dict")
        elif has_attributes and node not in self._owners:
            self._owners.append(node)
        return node

    def _look_up(self, namespace: Node, name: str) -> None:
        """A global, or else a builtin."""
        namespace.names.add(name)
        if name not in namespace.children:
            self.scope.key.append(name)
            names = namespace.value
            if name not in names:
                self._measure(dict.__contains__, names, name)
                names = vars(builtins)
            if name in names:
                namespace.children[name] = self._visit(self._recorder.item(names, name), name, False)

    def _attributes(self, owner: Node, names: Iterable[str]) -> None:
        value, recorder = owner.value, self._recorder
        owner.names.update(names)
        if owner.kind == Kind.NAMESPACE:
            for name in names:
                if name not in value and "__getattr__" in value and name in value.get("__all__", ()):
                    value["__getattr__"](name)  # which imports a submodule
                if name in value:
                    self._look_up(owner, name)
            return
        present, slots = contents(owner, value), slots_of(type(value))
        for name in (name for name in names if name not in owner.children):
            if name in present:
                is_class = owner.kind == Kind.CLASS
                source = recorder.item(vars(value), name) if is_class else recorder.attribute(owner.source, name)
                self.scope.key.append(name)
                owner.children[name] = self._visit(source, name, owner.in_arguments)
            elif name in slots:
                self._measure(hasattr, owner.source, name)

    def _settle(self) -> None:
        """Each function that is found names more attributes, and each of those may be a function."""
        count = -1
        while count < (count := len(self.scope.nodes) + len(self._called)):
            for owner in self._owners:
                names = self.scope.reads.attributes
                if owner.kind == Kind.CLASS:
                    names |= classes.special_methods(owner.value, self.scope.reads, owner.value in self._called)
                if new := names - owner.names:
                    self._attributes(owner, sorted(new))


class _Identity:
    """Part of a key that stands for one object, even one that cannot be hashed."""

    def __init__(self, value: Any) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return type(other) is _Identity and other._value is self._value


def _is_frozen(value: Any) -> bool:
    """Whether it is a frozenset of plain values."""
    plain = (type(None), int, float, complex, str, bytes, type, Enum, np.dtype, np.number, np.bool_, np.ufunc)
    return type(value) is frozenset and all(
        _is_frozen(frozenset(x)) if type(x) is tuple else isinstance(x, plain) for x in value
    )
