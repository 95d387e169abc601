"""diag on a device."""

from kgen.runtime.arrays import dtype_of
from kgen.runtime.cuda.elemwise import apart
from kgen.runtime.cuda.queue import open_queue
from kgen.runtime.device import DeviceArray
from kgen.runtime.library import Library
from kgen.schedule import layouts
from kgen.schedule.kernels import Kernel
from kgen.schedule.layouts import Axis


def run(
    library: Library, kernel: Kernel, x: DeviceArray, k: int, targets: list[DeviceArray], shape: tuple[int, ...]
) -> DeviceArray:
    with open_queue(kernel.spec.name, library, [x, *targets]) as queue:
        result = targets[0] if targets else queue.result(shape, x.dtype)
        with apart(queue, [result], [x]) as (out,):
            memory, side = [kernel.dtype, dtype_of(out.dtype)], shape[0]
            pack, axes = layouts.pack_length(memory), layouts.line_up(shape, [out])
            if x.ndim == 2:
                variant, pack = "extract", 1
                x = x.viewed(shape, [sum(x.strides)], k * x.strides[1] if k > 0 else -k * x.strides[0])
            elif side % pack == 0 and layouts.is_packed(axes, 0, out.address, out.dtype.itemsize, pack):
                variant = "spread"
            else:
                variant, pack = "spread_strided", 1
            row = layouts.axis_words(Axis(side // pack, out.strides[-1:]), 64)
            words = [queue.word(x), queue.word(out), x.strides[0], k, side, *row, out.strides[0]]
            queue.launch(library, library.on_device(kernel, memory), variant, out.size // pack, words)
    return result
