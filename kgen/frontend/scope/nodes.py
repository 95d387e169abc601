"""The objects that a call can get at, as a graph."""

import functools
from dataclasses import dataclass, field
from enum import Enum, auto
from types import CellType, MemberDescriptorType, MethodType
from typing import Any, NamedTuple

from kgen.frontend.scope.bytecode import Reads
from kgen.runtime.recorder import Value, now

PARTS = {  # of the callables that only hold others
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
}


class Kind(Enum):
    CONSTANT = auto()
    LEAF = auto()  # an array, or a number that kernels take as a parameter
    LIBRARY = auto()  # a function or an object whose calls a trace intercepts
    TUPLE = auto()
    CALLABLE = auto()  # one of `PARTS`
    FUNCTION = auto()
    MODULE = auto()
    LIST = auto()  # or a deque, or a set
    DICT = auto()
    CELL = auto()
    INSTANCE = auto()
    CLASS = auto()
    NAMESPACE = auto()  # a dict of which only some names are read, such as globals


MUTABLE = (Kind.LIST, Kind.DICT, Kind.CELL, Kind.INSTANCE, Kind.CLASS, Kind.NAMESPACE)


@dataclass(eq=False, repr=False)
class Node:
    kind: Kind
    source: Any  # a `Value`; or the object, where a guard has fixed that
    name: str
    in_arguments: bool
    children: dict[Any, "Node"] = field(default_factory=dict)
    names: set[str] = field(default_factory=set)  # that have been looked up in it

    @property
    def value(self) -> Any:
        return now(self.source)


class Leaf(NamedTuple):
    node: Node
    taken: Value  # as kernels take it
    array: Any  # or None for a number; it has the dtype and shape
    is_out: bool = False


@dataclass(eq=False, repr=False)
class Scope:
    """All that one call can get at, and what follows from that."""

    function: Node = field(init=False)
    arguments: dict[int | str, Node] = field(default_factory=dict)
    out: list[Node] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    leaves: list[Leaf] = field(default_factory=list)
    reads: Reads = field(default_factory=Reads)
    key: list[object] = field(default_factory=list)  # all that the guards fix, but for extents and `numbers`
    numbers: list[Any] = field(default_factory=list)  # that are constants to this call
    direct: set[Node] = field(default_factory=set)  # what it gets at where nothing can stand in, as through a class
    obstacle: str = ""  # why only plain NumPy can be sure to do what the function does
    effect: str = ""  # why the Python has to run in every call
    takes_symbols: bool = True  # in place of Python's numbers
    is_nested: bool = False  # it is part of another function that is being traced

    def refuse(self, reason: str) -> None:
        self.obstacle = self.obstacle or reason


def contents(node: Node, value: Any) -> dict[Any, Any]:
    """What something mutable holds now. `value` is the node's, or a copy of it."""
    if node.kind == Kind.CELL:
        return {} if value == CellType() else {0: value.cell_contents}
    if node.kind == Kind.LIST:
        return dict(enumerate(value))
    if node.kind in (Kind.NAMESPACE, Kind.CLASS):
        names = value if node.kind == Kind.NAMESPACE else vars(value)
        return {name: names[name] for name in node.names if name in names}
    return dict(value) if node.kind == Kind.DICT else attributes_of(value)


def attributes_of(instance: Any) -> dict[str, Any]:
    slots = {name: getattr(instance, name) for name in slots_of(type(instance)) if hasattr(instance, name)}
    return {**getattr(instance, "__dict__", {}), **slots}


def slots_of(kind: type) -> list[str]:
    classes = (vars(base) for base in kind.__mro__ if "__slots__" in vars(base))
    return [name for names in classes for name, slot in names.items() if type(slot) is MemberDescriptorType]


def set_attribute(instance: Any, name: str, value: Any) -> None:
    """Past any hook or property of its class."""
    if name in slots_of(type(instance)):
        object.__setattr__(instance, name, value)
    else:
        vars(instance)[name] = value
