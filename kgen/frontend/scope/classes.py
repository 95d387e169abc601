"""What a user's classes and their instances let a function get at, besides the attributes that it names."""

import dataclasses
from enum import Enum, EnumType
from types import FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from kgen.frontend.scope.bytecode import Reads

# Each either takes over all attributes, or must hand C a real array or number.
_HOOKS = ("__getattr__", "__getattribute__", "__del__", "__float__", "__int__", "__index__", "__buffer__")
_CONSTRUCTORS = frozenset(["__init__", "__new__"])
_FORMATTERS = frozenset(["__repr__", "__str__", "__format__"])
_NOT_FOR_CALLS = frozenset(["__init_subclass__", "__annotate__", "__annotate_func__", "__class_getitem__"])


def has_hooks(kind: type) -> bool:
    has_metaclass = type(kind) not in (type, EnumType) and type(kind).__module__ != "abc"
    return has_metaclass or any(name in _HOOKS or name.startswith("__array") for name in vars(kind))


def special_methods(kind: type, reads: Reads, is_called: bool) -> set[str]:
    """Those that Python calls by itself, but for those that a dataclass or a named tuple has been given."""
    unused = _NOT_FOR_CALLS | (frozenset() if reads.formats else _FORMATTERS)
    if issubclass(kind, Enum) or not (is_called or "__class__" in reads.attributes):
        unused |= _CONSTRUCTORS
    methods = {name: getattr(x, "__func__", x) for name, x in vars(kind).items() if name.startswith("__")}
    return {name for name, method in methods.items() if name not in unused and _is_written(method)}


def _is_written(method: Any) -> bool:
    if type(method) is not FunctionType:
        return callable(method) and not isinstance(method, type) and not hasattr(method, "__objclass__")
    home = str(method.__globals__.get("__name__"))
    is_made = method.__code__.co_qualname.startswith("__create_fn__") or home.startswith("namedtuple_")
    return not is_made and home not in ("collections", "dataclasses", "enum", "reprlib")


def factories(kind: type) -> list[Any]:
    fields = vars(kind).get("__dataclass_fields__", {}).values()
    return [field.default_factory for field in fields if field.default_factory is not dataclasses.MISSING]


def fields_of(instance: Any) -> list[str]:
    """Those that code which is not the user's reads, as in `==` and `repr`."""
    if is_namespace(type(instance)):
        return list(vars(instance))
    return [field.name for field in dataclasses.fields(instance)] if dataclasses.is_dataclass(instance) else []


def is_namespace(kind: type) -> bool:
    return (kind.__module__, kind.__name__) in (("types", "SimpleNamespace"), ("argparse", "Namespace"))


def is_accessor(value: Any) -> bool:
    """What a class has for a slot, or for a field of a named tuple."""
    return isinstance(value, MemberDescriptorType | GetSetDescriptorType) or type(value).__name__ == "_tuplegetter"
