"""Runs a function in a copy of all that it can get at, in which arrays are tracers and libraries are intercepted.

The caller's own objects never hold a tracer that the function has not put there, so other threads can go on using
them. Afterwards each change goes back to them, with arrays in place of tracers.
"""

import copy
import functools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from types import CellType, ModuleType
from typing import Any

from kgen.frontend.scope import classes
from kgen.frontend.scope.nodes import MUTABLE, Kind, Node, Scope, attributes_of, contents, set_attribute
from kgen.frontend.scope.unwrapping import Unwrapper, function_like, refill


class _Module:
    """It shares its dict with the copies of the module's functions."""

    __slots__ = ("__dict__", "_module")

    def __init__(self, module: ModuleType, names: dict[str, Any]) -> None:
        self._module, self.__dict__ = module, names

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class Sandbox:
    """`substitutes` has what the function sees for some nodes. With `copies_all`, nothing else is ever changed."""

    def __init__(self, scope: Scope, substitutes: Mapping[Node, Any], *, copies_all: bool = False) -> None:
        self._scope, self._seen = scope, dict(substitutes)
        mutable = [node for node in scope.nodes if node.kind in MUTABLE]
        self._copied = _holders(scope, [*substitutes, *(mutable if copies_all else ())])
        shells = {node: _shell(node) for node in mutable if node in self._copied}
        self._seen |= shells
        for node, shell in shells.items():
            for key, child in node.children.items():
                _put(node.kind, shell, key, self.seen(child))
        self._before = {node: contents(node, self.seen(node)) for node in mutable}

    def call(self) -> Any:
        given = {key: self.seen(node) for key, node in self._scope.arguments.items()}
        keywords = {key: given.pop(key) for key in list(given) if isinstance(key, str)}
        return self.seen(self._scope.function)(*given.values(), **keywords)

    def seen(self, node: Node) -> Any:
        """What the function has in place of a node's value."""
        if node not in self._seen and node in self._copied:
            self._seen[node] = _rebuilt(node, {key: self.seen(child) for key, child in node.children.items()})
        return self._seen.get(node, node.value)

    def originals(self) -> dict[int, Any]:
        """By the identities of what the function has in their places. Arrays are not among them."""
        nodes = (node for node in self._scope.nodes if node.kind not in (Kind.LEAF, Kind.CONSTANT))
        return {id(self._seen.get(node, node.value)): node.value for node in nodes}

    def changed(self) -> Iterator[Node]:
        for node, before in self._before.items():
            after = contents(node, self.seen(node))
            is_same = list(before) == list(after) if node.kind == Kind.DICT else before.keys() == after.keys()
            if not is_same or any(after[key] is not value for key, value in before.items()):
                yield node

    def write_back(self, unwrap: Unwrapper) -> None:
        for node in list(self.changed()):
            before, after = self._before[node], contents(node, self.seen(node))
            if node.kind in (Kind.LIST, Kind.DICT):
                refill(node.value, {unwrap(key): unwrap(value) for key, value in after.items()})
                continue
            for key in before.keys() - after.keys() if node in self._copied else ():
                _remove(node.kind, node.value, key)
            for key, value in after.items():
                if key not in before or before[key] is not value:
                    _put(node.kind, node.value, key, unwrap(value))

    def release(self) -> None:
        """A function and its globals hold each other, and would keep the call's arrays until the next collection."""
        for node in (node for node in self._copied if node.kind == Kind.NAMESPACE):
            self._seen[node].update({name: child.value for name, child in node.children.items()})
        self._seen, self._before = {}, {}


def _holders(scope: Scope, nodes: list[Node]) -> set[Node]:
    """Those from which any of `nodes` can be reached. What is also got at directly has to stay one object."""
    parents, found = defaultdict(list), set()
    for node in scope.nodes:
        for child in node.children.values():
            parents[child].append(node)
    while nodes:
        node = nodes.pop()
        if node not in found and (node not in scope.direct or node.kind in (Kind.MODULE, Kind.LIBRARY)):
            found.add(node)
            nodes += parents[node]
    return found


def _shell(node: Node) -> Any:
    """A shallow copy."""
    value = node.value
    if node.kind == Kind.CELL:
        return CellType(*contents(node, value).values())
    if node.kind != Kind.INSTANCE:
        return copy.copy(value)
    if hasattr(value, "__kgen_inlined__"):
        return value.__kgen_inlined__()
    shell = type(value)() if classes.is_namespace(type(value)) else object.__new__(type(value))
    for name, item in attributes_of(value).items():
        set_attribute(shell, name, item)
    return shell


def _rebuilt(node: Node, parts: dict[Any, Any]) -> Any:
    value = node.value
    if node.kind == Kind.TUPLE:
        return tuple.__new__(type(value), parts.values())
    if node.kind == Kind.MODULE:
        return _Module(value, parts["__dict__"])
    if node.kind == Kind.FUNCTION:
        return function_like(value, parts)
    if type(value) is functools.partial:
        return functools.partial(parts["func"], *parts["args"], **parts["keywords"])
    return type(value)(*parts.values())


def _put(kind: Kind, holder: Any, key: Any, value: Any) -> None:
    if kind == Kind.CELL:
        holder.cell_contents = value
    elif kind == Kind.CLASS:
        setattr(holder, key, value)
    elif kind == Kind.INSTANCE:
        set_attribute(holder, key, value)
    else:
        holder[key] = value


def _remove(kind: Kind, holder: Any, key: Any) -> None:
    if kind == Kind.CELL:
        del holder.cell_contents
    elif kind == Kind.INSTANCE:
        object.__delattr__(holder, key)
    else:
        holder.pop(key, None)
