"""An op's backward kernels, for any shape. They give each argument a gradient of the shape that all broadcast to."""

from collections.abc import Iterator
from itertools import product

from kgen.frontend.numpy import folds
from kgen.gradients import backward, nodes, terms
from kgen.ir import tensor
from kgen.ir.dtypes import INT64, DType
from kgen.ir.symbols import Dims, Symbols
from kgen.ir.tensor import Input, Numbering, Tensor, walk
from kgen.schedule.forms import Backward
from kgen.schedule.scheduler import Options, schedule
from kgen.spec.catalog import Catalog
from kgen.spec.model import Computation, Elemwise, Scan, Spec
from kgen.spec.programs import program_of


def is_differentiable(catalog: Catalog, spec: Spec, dtype: DType) -> bool:
    if not (dtype.is_float and isinstance(spec, Computation)):
        return dtype.is_float
    return any(kind.is_float for kind in program_of(catalog, spec, dtype, ()).outputs.values())


def variants(catalog: Catalog, spec: Computation, dtype: DType) -> Iterator[Backward]:
    for flags in product((False, True)[: 1 + isinstance(spec, Scan)], repeat=2):
        yield backward_of(catalog, spec, dtype, *flags)


def backward_of(catalog: Catalog, spec: Computation, dtype: DType, exclusive: bool, reverse: bool) -> Backward:
    symbols, program = Symbols(spec.name, ()), program_of(catalog, spec, dtype, ())
    dims, inputs = symbols.fixed((2, 3, 4)), list[Tensor]()

    def parameter(name: str, kind: DType, own: Dims) -> Tensor:
        inputs.append(Tensor(symbols, "parameter", (), kind, own, Input(name, len(inputs), len(inputs))))
        return inputs[-1]

    args = [parameter(name, dtype, dims) for name in spec.args]
    if isinstance(spec, Elemwise):
        outputs = tensor.mapped(tensor.Map(program), args)
    else:
        outputs = folds.fold(program, args, [1], True, exclusive=exclusive, reverse=reverse)
    seeds = [(x, parameter(name, x.dtype, x.dims)) for x, name in zip(outputs, spec.cotangents, strict=True)]
    given, found = list(inputs), backward.gradients(list(walk(outputs)), seeds, args, [])
    results = [(g or terms.zeros(x)).cast(dtype) for x, g in zip(args, found, strict=True)]
    count, index = parameter("count", INT64, ()), parameter("index", INT64, (None, dims[1], None))
    counters = {x: count for x in walk(results) if x.op == "size"}
    counters |= {x: index for x in walk(results) if x.op == "view" and x.args[0].op == "iota"}
    new = nodes.replaced(results, counters | {x: x for x in given})
    numbering = Numbering([*inputs, *(new[x] for x in results)])
    graph = numbering.graph._replace(outputs=numbering.graph.outputs[len(inputs) :])
    made = schedule(graph, Options(f"{spec.name}_vjp", file=spec.file, rows=False))
    return Backward(spec, dtype, exclusive, reverse, {x.attribute.name: x.dtype for x in given}, made)
