"""Puts back the scatters into an input that AOTAutograd has made functional, so that a key-value cache isn't copied."""

import torch
from torch.fx import Graph, Node
from torch.utils._pytree import tree_leaves

from kgen.interop.torch.operations import memory_of

_aten = torch.ops.aten
_IN_PLACE = {
    _aten.index_add.default: _aten.index_add_.default,
    _aten.index_copy.default: _aten.index_copy_.default,
    _aten.index_put.default: _aten.index_put_.default,
    _aten.scatter.src: _aten.scatter_.src,
    _aten.scatter_add.default: _aten.scatter_add_.default,
}


def restore(graph: Graph) -> None:
    """Only where nothing reads the old elements afterwards, and the graph returns neither them nor the new."""
    readers = {
        memory_of(x): node
        for node in graph.nodes
        if node.target is not _aten.copy_.default
        for x in node.all_input_nodes
    }
    copies = graph.find_nodes(op="call_function", target=_aten.copy_.default)
    copied = [memory_of(copy.args[1]) for copy in copies]
    for copy in copies:
        target, value = copy.args[:2]
        if value.target not in _IN_PLACE or value.args[0] is not target or copy.users:
            continue
        old, new = memory_of(target), memory_of(value)
        is_last = readers[old] is value and old not in copied and copied.count(new) == 1
        is_apart = not any(isinstance(x, Node) and memory_of(x) == old for x in tree_leaves(value.args[1:]))
        if is_last and is_apart and readers.get(new, value).op != "output":
            value.target = _IN_PLACE[value.target]
            graph.erase_node(copy)
