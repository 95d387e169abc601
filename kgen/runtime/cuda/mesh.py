"""The mesh ops on a device."""

import dataclasses
from functools import cache
from typing import Any

from kgen.runtime.arrays import dtype_of
from kgen.runtime.cuda import elemwise, indices, plans
from kgen.runtime.cuda.queue import Queue, open_queue
from kgen.runtime.device import DeviceArray
from kgen.runtime.library import Library
from kgen.schedule import layouts
from kgen.schedule.kernels import Kernel
from kgen.schedule.launches import SCATTERED, threads_for
from kgen.schedule.layouts import Axis
from kgen.schedule.mesh import Selection
from kgen.spec.model import Mesh


def gather(library: Library, spec: Mesh, x: DeviceArray, selection: Selection, targets: list[Any]) -> DeviceArray:
    with open_queue(spec.name, library, [x, *selection.indices.values(), *targets]) as queue:
        out: DeviceArray = targets[0] if targets else queue.result(selection.shape, x.dtype)
        source = _window(elemwise.copy(queue, x) if x.may_overlap(out) else x, selection)
        checked = indices.check(queue, library, x.shape, selection, settles=False)
        _Mover(queue, library, spec, selection, checked).move("get", source, checked.targets, out)
    return out


def scatter(library: Library, spec: Mesh, data: DeviceArray, value: Any, selection: Selection) -> None:
    working = dtype_of(data.dtype).working.numpy
    sums_apart = spec.action == "incr" and working != data.dtype
    with open_queue(spec.name, library, [data, value, *selection.indices.values()]) as queue:
        value, view = queue.upload(value), _window(data, selection)
        value = elemwise.copy(queue, value) if value.may_overlap(data) else value
        settles = spec.action == "set" or sums_apart
        checked = indices.check(queue, library, data.shape, selection, settles=settles)
        mover = _Mover(queue, library, spec, selection, checked)
        if sums_apart:  # storage floats are summed in float32, each where its target is selected last
            sums = queue.workspace(selection.shape, working)
            mover.move("get", view, checked.targets, sums)
            mover.move("incr", sums, checked.lasts, value)
            mover.move("set", view, checked.kept, sums)
        else:
            mover.move(spec.action, view, checked.kept if settles else checked.targets, value)


def _window(data: DeviceArray, selection: Selection) -> DeviceArray:
    ranges = [range(extent)[part] for extent, part in zip(data.shape, selection.window, strict=False)]
    pairs = list(zip(ranges, data.strides, strict=True))
    offset = sum(taken.start * stride for taken, stride in pairs if taken)
    return data.viewed([len(taken) for taken in ranges], [taken.step * stride for taken, stride in pairs], offset)


@cache
def _with_action(spec: Mesh, action: str) -> Mesh:
    return spec if spec.action == action else dataclasses.replace(spec, name=f"{spec.name}_{action}", action=action)


@dataclasses.dataclass(frozen=True)
class _Mover:
    queue: Queue
    library: Library
    spec: Mesh
    selection: Selection
    checked: indices.Checked

    def move(self, action: str, data: DeviceArray, tables: indices.Tables, value: DeviceArray) -> None:
        shape, memory = self.selection.shape, [dtype_of(data.dtype), dtype_of(value.dtype)]
        of_value = layouts.line_up(shape, [value])
        every = [
            Axis(n, (stride, *axis.strides)) for n, stride, axis in zip(shape, data.strides, of_value, strict=True)
        ]
        batch = every[0] if self.spec.batched else Axis(1, (0, 0))
        axes, addresses = [Axis(1, (0, 0))], [0]
        for d in range(self.spec.batched, len(shape)):
            is_unit = axes[-1].extent == 1 and not addresses[-1]
            both = None if d in tables or addresses[-1] else layouts.joined(axes[-1], every[d])
            if is_unit or both:
                axes.pop(), addresses.pop()
            axes.append(both or every[d])
            addresses.append(tables.get(d, 0))

        pack, walked = layouts.pack_length(memory), [batch, *axes]
        aligned = all(
            layouts.is_packed(walked, k, x.address, memory[k].size, pack) for k, x in enumerate((data, value))
        )
        variant, pack = (
            ("rows", pack) if aligned and not addresses[-1] and axes[-1].extent % pack == 0 else ("elements", 1)
        )
        bits = 32 if layouts.fits_32_bits(walked) and len(data.span) < 2**31 else 64
        targets = [(address, axis.extent * self.spec.batched) for address, axis in zip(addresses, axes, strict=True)]
        zeroes = plans.IS_DEFERRING if self.spec.action == "get" else 0
        words = [self.queue.word(data), self.queue.word(value), self.checked.failure, zeroes]
        words += layouts.axis_words(Axis(layouts.size_of(axes), batch.strides), bits)
        words += [word for pair in reversed(targets) for word in pair] + [0, 0] * (layouts.MAX_AXES - len(axes))
        words += layouts.layout_words(self.queue.op, axes, bits, batch.extent)
        kernel = self.library.on_device(Kernel(_with_action(self.spec, action), memory[0]), memory)
        threads = threads_for(layouts.size_of(walked) // pack, SCATTERED)
        self.queue.launch(self.library, kernel, variant + "64" * (bits == 64), threads, words)
