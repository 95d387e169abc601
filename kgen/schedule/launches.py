"""Which CUDA kernels a reduction, a scan or a row kernel launches, and how they share the work. See fold.cuh."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from kgen import tuning
from kgen.ir.dtypes import DType
from kgen.schedule.layouts import pack_length
from kgen.spec.model import Reduce, Row, Scan, Spec

BLOCK, WARP, BAND, SCATTERED, FEW_OPERANDS = 256, 32, 8, 4, 4  # as in tuning.cuh


class Batch(NamedTuple):
    pack: int
    packs: int

    @property
    def size(self) -> int:
        return self.pack * self.packs


def batch_of(spec: Spec, program: Any, memory: Sequence[DType]) -> Batch:
    """What a thread has in flight along a row. `memory` has the dtypes of all the operands."""
    count = len(program.inputs)
    pack, loaded = pack_length(memory[:count] if isinstance(spec, Reduce) else memory), memory[:count]
    items, held = tuning.ITEMS, sum(dtype.size for dtype in loaded)
    if isinstance(spec, Scan):  # long tiles make for a short look-back
        items, held = 2 * tuning.ITEMS, max(held, sum(dtype.working.size for dtype in program.state.values()))
    elif not isinstance(spec, Row) and not (isinstance(spec, Reduce) and program.commutative):
        items = pack
    return Batch(pack, 1 << max(1, min(items, tuning.HELD_BYTES // held) // pack).bit_length() - 1)


class Work(NamedTuple):
    slots: int
    length: int  # of a visit to a row: B, and up to a pack more where it starts early
    batch: Batch
    by_rows: bool  # neighbouring threads go along B
    is_aligned: bool  # every row starts with a whole pack
    commutative: bool
    device_threads: int  # how many the device can run at once
    columns: int  # the extent of the slots' inner axis
    slots_across: int  # how many `step_across` gives a thread, or 0 if it cannot take the layout


class Launch(NamedTuple):
    variant: str
    threads: int
    width: int = 1
    chunks: int = 1
    chunk_length: int = 0
    interleaved: bool = False


def sequential_launches(work: Work) -> Iterator[Launch]:
    fills_device = not work.by_rows and work.slots >= work.device_threads
    if work.slots_across and (work.length <= WARP or fills_device):
        yield _across(work)
    else:
        yield Launch("along", work.slots * WARP, WARP)


def reduce_launches(work: Work) -> Iterator[Launch]:
    if _is_short(work):
        launch = _across(work)
    elif not work.by_rows or (work.length <= tuning.SHORT_ROW and not work.is_aligned):
        is_narrow = work.commutative and not work.by_rows and work.columns < WARP
        launch = _columns(work, max(work.device_threads // work.slots, is_narrow * WARP // work.columns))
        launch = launch._replace(width=work.columns if is_narrow else work.slots, interleaved=work.commutative)
    elif _has_many_rows(work):
        launch = _rows(work, "rows", work.batch.size)
    else:
        tile = BLOCK * max(tuning.ITEMS, work.batch.size)
        length = tile * _ceil_div(work.length, tile * _ceil_div(tuning.WAVES * work.device_threads, BLOCK * work.slots))
        chunks = _ceil_div(work.length, length)
        launch = Launch("long_rows", work.slots * chunks * BLOCK, WARP, chunks, length)
    yield launch
    while launch.chunks > 1:
        width = _lanes_for(launch.chunks, 4, BLOCK)
        length = width * min(_ceil_div(launch.chunks, width), tuning.MERGED_BY_ONE)
        chunks = _ceil_div(launch.chunks, length)
        yield (launch := Launch("merge", work.slots * chunks * width, width, chunks, length))


def scan_launches(work: Work) -> Iterator[Launch]:
    if _is_short(work):
        yield _across(work)
    elif not work.by_rows:
        launch = _columns(work, min(tuning.MOST_SCANNED_CHUNKS, work.device_threads // work.slots))
        if launch.chunks > 1:
            yield launch._replace(variant="fold_chunks")
            yield launch._replace(variant="partials", threads=work.slots * WARP)
        yield launch
    elif work.length <= tuning.SHORT_SCAN:
        yield _rows(work, "short_rows", SCATTERED)
    elif _has_many_rows(work):
        yield _rows(work, "rows", work.batch.size // 2)
    else:
        tile = BLOCK * work.batch.size
        tiles = _ceil_div(work.length, tile)
        yield Launch("long_rows", work.slots * tiles * BLOCK, WARP, tiles, tile)


def row_launches(work: Work) -> Iterator[Launch]:
    width = _lanes_for(work.length, work.batch.size, BLOCK) if work.by_rows else 1
    is_held = work.length <= width * work.batch.size
    yield Launch("short_rows" if is_held else "rows", work.slots * width, width)


BY_FAMILY = {"reduce": reduce_launches, "scan": scan_launches, "row": row_launches}


def threads_for(pieces: int, each: int) -> int:
    """Whole blocks, since their threads take turns at the pieces."""
    return _ceil_div(pieces, each * BLOCK) * BLOCK


def _is_short(work: Work) -> bool:
    return bool(work.slots_across) and work.length <= tuning.SHORT_COLUMN and not work.by_rows


def _across(work: Work) -> Launch:
    return Launch("across", threads_for(work.slots, work.slots_across))


def _has_many_rows(work: Work) -> bool:
    return work.length <= BLOCK * tuning.ITEMS // 2 or work.slots * WARP >= work.device_threads


def _rows(work: Work, variant: str, per_lane: int) -> Launch:
    width = _lanes_for(work.length, per_lane, WARP)
    return Launch(variant, work.slots * width, width)


def _columns(work: Work, wanted: int) -> Launch:
    """There are about so many chunks, but none is so short that its total costs more than its elements."""
    length = BAND * max(4, _ceil_div(work.length, BAND * max(1, wanted)))
    chunks = max(1, _ceil_div(work.length, length))
    return Launch("columns", work.slots * chunks, 1, chunks, length)


def _lanes_for(items: int, per_lane: int, most: int) -> int:
    return min(most, 1 << max(0, _ceil_div(items, per_lane) - 1).bit_length())


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)
