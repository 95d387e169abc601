"""Prints an expression graph as CUDA on scalars."""

from typing import NamedTuple

from kgen.codegen import names
from kgen.codegen.printer import COMPARISONS, Printer, Value, applied, enclosed, float_literal, infix
from kgen.ir.dtypes import BOOL, DTYPES, FLOAT32, INT32, DType
from kgen.ir.scalar import Function, Node

_BOOL_OPERATORS = {"&": "&&", "|": "||", "^": "!="}

# In math.cuh. Any other function of floats is the device math library's.
_SHARED = {"//": "floor_divide", "%": "modulo", "maximum": "maximum", "minimum": "minimum"}
_FLOAT = {"sigmoid": "sigmoid", "silu": "silu", "log2": "binary_log", "log10": "decimal_log", "exp2": "binary_exp"}
_FLOAT |= {"hypot": "hypotenuse", "cbrt": "cube_root", "**": "float_power"}
_INTEGER = {"+": "add", "-": "subtract", "*": "multiply", "neg": "negate", "abs": "absolute", "**": "power"}
_INTEGER |= {"<<": "shift_left", ">>": "shift_right"}
_LIBRARY = {"abs": "fabs", "normal_cdf": "normcdf"}


class Body(NamedTuple):
    statements: list[str]
    results: dict[str, str]
    leaves: set[str]  # the names that it reads


def print_function(function: Function, *, stored: bool = False) -> Body:
    printer = _ScalarPrinter(function, stored=stored)
    results = {name: printer.value(node).text for name, node in function.results.items()}
    return Body(printer.statements, results, printer.leaves)


def memory_type(dtype: DType, is_exact: bool = False) -> str:
    return "bool8" if dtype == BOOL else f"Exact<{dtype}>" if is_exact else dtype.name


class _ScalarPrinter(Printer[DType]):
    """A value's type is its working dtype, which types.cuh defines under the same name."""

    def value(self, node: Node) -> Value[DType]:
        if not node.is_const:
            return self._values[node]
        dtype, value = node.dtype.working, node.value
        if dtype == BOOL:
            return Value(str(value).lower(), dtype)
        if dtype.is_float:
            text = float_literal(value, dtype)
            text = text if dtype == FLOAT32 or "KGEN" not in text else f"{dtype}({text})"
        else:  # the lowest integers have no literal of their own
            text = f"{value + 1} - 1" if value in (-(2**31), -(2**63)) else f"{value}{'u' * (value >= 2**63)}"
            text = text if dtype == INT32 and " " not in text else f"{dtype}({text})"
        return Value(text, dtype, "prefix" * text.startswith("-"))

    def _type_name(self, type: DType) -> str:
        return type.name

    def _spell(self, node: Node) -> Value[DType]:
        op, dtype, args = node.op, node.dtype.working, [self.value(arg) for arg in node.args]
        if op == "input":
            return Value(names.local(node.value), dtype)
        if op == "uniform":
            return Value(f"{dtype}({node.value})", dtype)
        if op == "load":
            return applied(f"element_at<{memory_type(DTYPES[node.value])}>", args, dtype)
        if op == "bitcast":
            source, target = (memory_type(DTYPES[name], DTYPES[name].is_storage) for name in node.value)
            return applied(f"bit_view<{target}, {source}>", args, dtype)
        if op == "where":
            condition, yes, no = (enclosed(arg, "<") if arg.operator == "?" else arg.text for arg in args)
            return Value(f"{condition} ? {yes} : {no}", dtype, "?")
        if op == "cast":
            if dtype != node.dtype and (self._must_round(node) or args[0].type.size == 8):
                return applied(f"as<{node.dtype}>", args, dtype)
            return args[0] if args[0].type == dtype else applied(dtype.name, args, dtype)
        if op in COMPARISONS:
            return infix(args[0], op, args[1], dtype)
        return self._primitive(op, args, dtype)

    def _primitive(self, op: str, args: list[Value[DType]], dtype: DType) -> Value[DType]:
        if dtype == BOOL:
            negation = Value(f"!{enclosed(args[0])}", dtype, "!")
            return negation if op == "~" else infix(args[0], _BOOL_OPERATORS[op], args[1], dtype)
        if own := _SHARED.get(op) or (_FLOAT if dtype.is_float else _INTEGER).get(op):
            return applied(own, args, dtype)
        if op in ("neg", "~"):
            value = Value(f"{'-' if op == 'neg' else op}{enclosed(args[0])}", dtype, "prefix")
        elif op in ("+", "-", "*", "/", "&", "|", "^"):
            value = infix(args[0], op, args[1], dtype)
        else:
            return applied(_LIBRARY.get(op, op) + "f" * (dtype == FLOAT32), args, dtype)
        return applied(dtype.name, [value], dtype) if dtype.size < 4 else value  # C++ has promoted it to int
