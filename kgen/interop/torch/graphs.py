"""Rewrites an ATen graph as a function that calls its regions, and PyTorch for the rest."""

import ctypes
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.fx import Graph, GraphModule, Node

from kgen.frontend.aten import views
from kgen.frontend.aten.lowering import Name, Subgraph
from kgen.frontend.numpy.values import NoKernelError
from kgen.interop.torch import inplace, operations
from kgen.interop.torch.partition import Partition, Region
from kgen.interop.torch.regions import Compiled
from kgen.locks import delays_forks
from kgen.log import log
from kgen.runtime import native, threads
from kgen.runtime.library import library_of
from kgen.runtime.views import Bound

_aten = torch.ops.aten
_QUICKER = {  # than a call through torch.ops, by a microsecond or two
    **dict.fromkeys([_aten.view.default, _aten._unsafe_view.default], torch.reshape),
    **{getattr(_aten, name).default: getattr(torch, name) for name in ("addmm", "bmm", "mm", "permute", "t")},
    _aten.transpose.int: torch.transpose,
}

_shared: "WeakValueDictionary[str, Compiled]" = WeakValueDictionary()


def compiled(module: GraphModule, _: Sequence[Any]) -> Callable[[list[Any]], Any]:
    """It takes a list of the inputs, which it empties, so that each can be freed after its last reader."""
    inplace.restore(module.graph)
    rewriter = _Rewriter(module.graph)
    forward, kernels = GraphModule(module, rewriter.graph).forward, _load(rewriter.sites)
    _report(rewriter, kernels)
    on_host = any(site.device.type == "cpu" for site, _ in rewriter.sites)
    run: Any = partial(_in_team, library_of((), None).runtime.use_team, native.address_of(_team()), forward)
    run = run if on_host else partial(forward)
    run._boxed_call, run.shared = True, rewriter.shared
    return run  # type: ignore[no-any-return]


def _in_team(use_team: Callable[[int, int], None], team: int, forward: Callable[..., Any], inputs: list[Any]) -> Any:
    use_team(team, torch.get_num_threads())
    try:
        return forward(inputs)
    finally:
        use_team(team, 0)


@cache
def _team() -> bytes:
    """`kgen_team`, in pool.h, for the OpenMP runtime that PyTorch is linked with."""
    library = ctypes.CDLL(torch._C.__file__)
    found: list[Any] = [getattr(library, name, None) for name in ("GOMP_parallel", "omp_get_thread_num")]
    return native.packed([ctypes.cast(x, ctypes.c_void_p).value or 0 for x in found] if all(found) else [0, 0])


class _Rewriter:
    def __init__(self, old: Graph) -> None:
        self.graph, self.partition, self._new = Graph(), Partition(old), dict[Node, Node]()
        self.sites: list[tuple[Compiled, list[Any]]] = []  # each with the shapes and numbers of this call
        self.shared: list[Compiled] = []
        inputs = self.graph.placeholder("inputs")
        for k, node in enumerate(old.find_nodes(op="placeholder")):
            self._new[node] = self.graph.call_function(operator.getitem, (inputs, k))
        self.graph.call_method("clear", (inputs,))
        for step in self.partition.steps:
            if isinstance(step, Region):
                self._call_region(step)
            elif step.op == "output":
                self.graph.node_copy(step, self._returned)
            else:
                self._copied(step)

    def _copied(self, node: Node) -> Node:
        if node not in self._new:
            self._new[node] = self.graph.node_copy(node, self._copied)
            if node in self.partition.roots or operations.name_of(node) not in views.RULES:
                self._new[node].target = _QUICKER.get(node.target, node.target)
        return self._new[node]

    def _returned(self, node: Node) -> Node:
        """Autograd forbids writes to a view that a function returns, and the program may never have made this one."""
        root = self.partition.root(node)
        if root is not node and root.op != "placeholder":
            self._new[node] = self.graph.call_method("detach", (self._copied(node),))
        return self._copied(node)

    def _call_region(self, region: Region) -> None:
        inputs, nodes = self._contents(region)
        names = {node: Name(k) for k, node in enumerate([*inputs, *nodes])}
        is_own = {*region.nodes, *region.writes}
        results = [x for x in region.nodes if not is_own.issuperset(self.partition.readers(x))]
        graph = Subgraph(
            tuple(map(operations.input_dtype, inputs)),
            tuple([operations.operation(node, names.__getitem__) for node in nodes]),
            tuple([names[node] for node in results]),
            tuple([(names[copy.args[0]], names[value]) for copy, value in region.writes.items()]),
        )
        if not results and not region.writes:
            return
        orders = [operations.order_of(operations.value_of(node)) or () for node in results]
        if not (shared := _shared.get(key := repr((graph, orders, region.device)))):
            eager = cache(partial(GraphModule, {}, _extracted(inputs, [*nodes, *region.writes], results)))
            shared = _shared[key] = Compiled(graph, orders, region.device, eager)
        self.shared.append(shared)
        self.sites.append((site := shared.site(), list(map(operations.example, inputs))))
        call = self.graph.call_function(site, tuple(map(self._copied, inputs)))
        self._new |= {node: self.graph.call_function(operator.getitem, (call, k)) for k, node in enumerate(results)}
        self._new |= {copy: self._new[copy.args[0]] for copy in region.writes}

    def _contents(self, region: Region) -> tuple[list[Node], list[Node]]:
        """Its inputs, and its ops with the views and constants that they read. PyTorch reshapes what is in memory."""
        inputs, nodes, roots = dict[Node, None](), dict[Node, None](), self.partition.roots

        def visit(node: Node) -> None:
            is_stored = node in roots and roots[node] not in region.nodes and roots[node] not in roots
            is_view = node in roots and not (is_stored and operations.name_of(node) in views.RESHAPES)
            if not (is_view or node in region.nodes):
                inputs[node] = None
            elif node not in nodes:
                for operand in operations.operands(node):
                    visit(operand)
                nodes[node] = None

        for node in (*region.nodes, *(x for copy in region.writes for x in copy.args[:2])):
            visit(node)
        return list(inputs), list(nodes)


def _extracted(inputs: Sequence[Node], nodes: Iterable[Node], results: Sequence[Node]) -> Graph:
    graph = Graph()
    new = {node: graph.placeholder(f"x{k}") for k, node in enumerate(inputs)}
    for node in nodes:
        args = (
            [[x for x in node.args[0] if x in new], *node.args[1:]] if node.target is _aten.cat.default else node.args
        )
        new[node] = graph.call_function(node.target, *torch.fx.node.map_arg((tuple(args), node.kwargs), new.get))
    graph.output(tuple([new[node] for node in results]))
    return graph


@delays_forks
def _load(sites: Sequence[tuple[Compiled, list[Any]]]) -> int:
    """Compiles all of their kernels side by side, and says how many those are."""
    library, found = library_of((), None), dict[tuple[torch.device, str], Bound]()
    for site, inputs in sites:
        try:
            found |= {(site.device, launch.kernel.name): launch for launch in site.launches(inputs)}
        except NoKernelError:  # the call will say so
            continue
    library.preload(launch.wanted for (device, _), launch in found.items() if device.type == "cpu")
    if on_devices := [(device.index, launch) for (device, _), launch in found.items() if device.type != "cpu"]:
        from kgen.runtime.cuda import driver

        def build(ordinal: int, launch: Bound) -> None:
            memory = [view.buffer.dtype for view in (*launch.inputs, *launch.outputs)]
            library.cubin(library.on_device(launch.kernel, memory), driver.device(ordinal).arch)

        with ThreadPoolExecutor(threads.get_num_threads()) as pool:
            list(pool.map(build, *zip(*on_devices, strict=True)))
    return len(found)


def _report(rewriter: _Rewriter, kernels: int) -> None:
    partition = rewriter.partition
    regions = [step for step in partition.steps if isinstance(step, Region)]
    calls = [x for x in partition.steps if isinstance(x, Node) and isinstance(x.target, torch._ops.OperatorBase)]
    counts = (sum(len(x.nodes) for x in regions), "op"), (len(regions), "region"), (kernels, "kernel")
    log("a graph has {} in {}, with {}".format(*(f"{count} {noun}{'s' * (count != 1)}" for count, noun in counts)))
    for (target, obstacle), count in Counter((x.target, partition.obstacles[x]) for x in calls).items():
        log(f"left {target} to PyTorch{f' {count} times' * (count > 1)}: {obstacle}")
