"""Elementwise ops and copies on a device."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from kgen.runtime.arrays import dtype_of
from kgen.runtime.cuda.queue import Queue
from kgen.runtime.device import DeviceArray
from kgen.runtime.library import Library, cast_kernel
from kgen.schedule import launches, layouts
from kgen.schedule.kernels import Kernel


def enqueue(
    queue: Queue, library: Library, kernel: Kernel, inputs: Sequence[Any], results: Sequence[DeviceArray]
) -> None:
    with apart(queue, results, inputs, in_place=True) as outputs:
        _launch(queue, library, kernel, inputs, outputs)


def copy(queue: Queue, source: DeviceArray, target: DeviceArray | None = None) -> DeviceArray:
    """To `target`, in its dtype, or else to workspace."""
    target = target or queue.workspace(source.shape, source.dtype)
    _launch(queue, queue.library.casts, cast_kernel(dtype_of(source.dtype), dtype_of(target.dtype)), [source], [target])
    return target


@contextmanager
def apart(
    queue: Queue, outputs: Sequence[DeviceArray], inputs: Sequence[Any], *, in_place: bool = False
) -> Iterator[list[DeviceArray]]:
    """The outputs, with workspace standing in for any that may overlap an input. It is copied back afterwards."""

    def clashes(out: DeviceArray, x: DeviceArray) -> bool:
        same = in_place and x[:3] == out[:3] and x.dtype.itemsize == out.dtype.itemsize
        return out.may_overlap(x) and not same

    arrays = [x for x in inputs if type(x) is DeviceArray]
    used = [queue.workspace(out.shape, out.dtype) if any(clashes(out, x) for x in arrays) else out for out in outputs]
    yield used
    for out, result in zip(outputs, used, strict=True):
        if result is not out:
            copy(queue, result, out)


def _launch(
    queue: Queue, library: Library, kernel: Kernel, inputs: Sequence[Any], outputs: Sequence[DeviceArray]
) -> None:
    operands = [x if type(x) is DeviceArray else DeviceArray(0, (), (), x.dtype) for x in (*inputs, *outputs)]
    memory = [dtype_of(x.dtype) for x in operands]
    axes = layouts.in_memory_order(layouts.line_up(outputs[0].shape, operands), len(inputs))
    axes, pack = layouts.merge(axes, len(operands)), layouts.pack_length(memory)
    kernel = library.on_device(kernel, memory)
    numbers = [0 if type(x) is DeviceArray else queue.number(x) for x in inputs]
    packed = all(
        (k < len(inputs) and axes[-1].strides[k] == 0) or layouts.is_packed(axes, k, x.address, memory[k].size, pack)
        for k, x in enumerate(operands)
    )
    parts, each = [layouts.Part((0,) * len(operands), axes)], 1
    if packed and len(axes) == 1:
        variant, bits = "contiguous", 64
    elif not layouts.fits_32_bits(axes):
        variant, bits, pack, parts = "strided64", 64, 1, layouts.in_tiles(axes)
    elif packed and axes[-1].extent % pack == 0:
        variant, bits = "broadcast", 32
    else:
        variant, bits, pack, parts = "strided", 32, 1, layouts.in_tiles(axes)
        each = launches.SCATTERED
    for offsets, walked in parts:
        words = [queue.word(x) + offset for x, offset in zip(operands, offsets, strict=True)]
        words += [*numbers, *[0] * len(outputs), *layouts.layout_words(queue.op, walked, bits)]
        queue.launch(library, kernel, variant, launches.threads_for(-(-layouts.size_of(walked) // pack), each), words)
