"""Cuts an ATen graph into regions, which are kgen's, and the calls between them, which keep their order.

A region stays open, and takes in the ops that read it, until one of PyTorch's calls needs a value of it. Views and
constants belong to no region: each that reads one has its own copy.
"""

import math
import operator
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import torch
from torch.fx import Graph, Node

from kgen import tuning
from kgen.frontend.aten import creation, views
from kgen.interop.torch import operations
from kgen.interop.torch.operations import memory_of, name_of, value_of


@dataclass(eq=False)
class Region:
    device: torch.device
    nodes: dict[Node, None] = field(default_factory=dict)  # each after those that it reads
    memory: set[object] = field(default_factory=set)  # that it reads or writes
    writes: dict[Node, Node] = field(default_factory=dict)  # the value that each `copy_` writes


class Partition:
    """`steps` are regions and nodes, in an order in which they can run. Views and constants are not among them."""

    def __init__(self, graph: Graph) -> None:
        self.steps: list[Region | Node] = []
        self.obstacles: dict[Node, str] = {}
        self.roots: dict[Node, Node] = {}  # of each view; and each constant is its own
        self._open: dict[Region, None] = {}
        self._homes: dict[Node, Region] = {}  # those that are open
        self._ahead = dict.fromkeys(node for node in graph.nodes if self._classify(node))
        items = {x for node in self._ahead for x in node.users if x.target is operator.getitem}
        for node in graph.nodes:
            if node in self._ahead:
                self._compute(node)
            elif node not in self.roots and node not in items and not self._write(node):
                self._call(node)

    def _classify(self, node: Node) -> bool:
        """Whether a region is to compute it."""
        name = name_of(node)
        if obstacle := operations.obstacle(node, is_view=name in views.RULES):
            self.obstacles[node] = obstacle
        elif name in views.RULES:
            self.roots[node] = self.root(node.args[0])
        elif name in creation.RULES:
            self.roots[node] = node
        return not obstacle and node not in self.roots

    def root(self, node: Node) -> Node:
        return self.roots.get(node, node)

    def readers(self, node: Node) -> Iterator[Node]:
        """Through any views."""
        for user in node.users:
            yield from self.readers(user) if self.roots.get(user, user) is not user else [user]

    def _compute(self, node: Node) -> None:
        del self._ahead[node]
        device, read = operations.results(node)[0].device, [*map(self.root, operations.operands(node))]
        self._close(self._homes[x] for x in read if x in self._homes and not self._may_join(x, device))
        joined = dict.fromkeys(self._homes[x] for x in read if x in self._homes)
        if sum(len(each.nodes) for each in joined) >= tuning.MOST_REGION_OPS:
            self._close(joined)
            joined = {}
        stored = {x for x in read if x not in self._homes and x not in self.roots and operations.input_dtype(x)}
        largest = max(_size(x) for x in (node, *stored))
        shared = {memory_of(x) for x in stored if _size(x) == largest > 1 and self._may_join(x, device)}
        for each in self._open if shared else ():  # they can then share a pass over it
            if (
                not shared.isdisjoint(each.memory)
                and sum(len(x.nodes) for x in {*joined, each}) < tuning.MOST_REGION_OPS
            ):
                joined |= {} if each.writes else {each: None}
        region = next(iter(joined), None) or Region(device)
        new = [x for each in list(joined)[1:] for x in each.nodes] + [node]
        new += [x for x in node.users if x.target is operator.getitem]
        for each in list(joined)[1:]:
            region.memory |= each.memory
            del self._open[each]
        region.nodes |= dict.fromkeys(new)
        region.memory |= set(map(memory_of, stored))
        self._open[region] = None
        self._homes |= dict.fromkeys(new, region)

    def _may_join(self, read: Node, device: torch.device) -> bool:
        is_few = len(read.users) <= tuning.MOST_READERS and len(set(self.readers(read))) <= tuning.MOST_READERS
        return bool(is_few and value_of(read).device == device)

    def _write(self, node: Node) -> bool:
        """A mutated input's `copy_` joins the region of its value, if nothing after it could read either."""
        if node.target is not torch.ops.aten.copy_.default or self._ahead:
            return False
        target, value = node.args[:2]
        if target.op != "placeholder" or not (region := self._homes.get(self.root(value))):
            return False
        old, new = value_of(target), value_of(value)
        is_alike = (old.dtype, old.device, repr(old.shape)) == (new.dtype, new.device, repr(new.shape))
        if not (is_alike and operations.is_plain(old) and operations.order_of(old) is not None):
            return False
        region.memory.add(memory := memory_of(target))
        self._close(x for x in self._open if x is not region and memory in x.memory)
        region.writes[node] = value
        return True

    def _call(self, node: Node) -> None:
        """A region that nothing more can join goes first, since it keeps its inputs alive."""
        is_barrier = node.op == "output" or (node.op == "call_function" and _may_write(node))
        needed = {self._homes.get(self.root(x)) for x in node.all_input_nodes}
        is_work = isinstance(value_of(node), torch.Tensor | tuple | list)
        self._close(x for x in self._open if is_barrier or x in needed or x.writes or (is_work and self._is_done(x)))
        self.steps.append(node)

    def _is_done(self, region: Region) -> bool:
        readers = {reader for node in region.nodes for reader in self.readers(node)}
        return not any(x in self._ahead or x.target is torch.ops.aten.copy_.default for x in readers)

    def _close(self, regions: Iterable[Region]) -> None:
        for region in dict.fromkeys(regions):
            del self._open[region]
            for node in region.nodes:
                del self._homes[node]
            self.steps.append(region)


def _size(node: Node) -> int:
    return math.prod(map(operations.hint, operations.results(node)[0].shape))


def _may_write(node: Node) -> bool:
    schema = getattr(node.target, "_schema", None)
    return bool(schema.is_mutable) if schema else isinstance(node.target, torch._ops.HigherOrderOperator)
