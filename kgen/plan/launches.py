"""Which CUDA kernels a reduction, a scan or a row kernel launches, and how they share the work. See fold.cuh."""

from collections.abc import Iterator
from typing import NamedTuple

BLOCK, WARP, ITEMS, BAND = 256, 32, 16, 8  # as in the headers
TILE = BLOCK * ITEMS
MERGED_AT_ONCE = 16 * WARP


class Work(NamedTuple):
    slots: int
    length: int  # B
    pack: int
    by_rows: bool  # neighbouring threads go along B
    commutative: bool
    device_threads: int  # how many the device can run at once


class Launch(NamedTuple):
    variant: str
    threads: int
    width: int = 1
    chunks: int = 1
    chunk_length: int = 0
    interleaved: bool = False


def reduce_launches(work: Work) -> Iterator[Launch]:
    if not work.by_rows:
        launch = _columns(work)._replace(interleaved=work.commutative)
    elif _has_many_rows(work):
        launch = _rows(work, ITEMS if work.commutative else work.pack)
    else:
        length = TILE * _ceil_div(work.length, TILE * _ceil_div(work.device_threads, BLOCK * work.slots))
        chunks = _ceil_div(work.length, length)
        launch = Launch("long_rows", work.slots * chunks * BLOCK, WARP, chunks, length)
    yield launch
    while launch.chunks > 1:
        width = _lanes_for(launch.chunks, 4)
        length = width * _ceil_div(min(launch.chunks, MERGED_AT_ONCE), width)
        chunks = _ceil_div(launch.chunks, length)
        yield (launch := Launch("merge", work.slots * chunks * width, width, chunks, length))


def scan_launches(work: Work) -> Iterator[Launch]:
    if not work.by_rows:
        launch = _columns(work)
        if launch.chunks > 1:
            yield launch._replace(variant="fold_chunks")
            yield launch._replace(variant="partials", threads=work.slots * WARP)
        yield launch
    elif _has_many_rows(work):
        yield _rows(work, work.pack)
    else:
        tiles = _ceil_div(work.length, TILE)
        yield Launch("long_rows", work.slots * tiles * BLOCK, WARP, tiles, TILE)


def row_launches(work: Work) -> Iterator[Launch]:
    width = 1 if not work.by_rows else _lanes_for(work.length, BAND) if work.length <= TILE // 2 else BLOCK
    yield Launch("rows", work.slots * width, width)


BY_FAMILY = {"reduce": reduce_launches, "scan": scan_launches, "row": row_launches}


def _has_many_rows(work: Work) -> bool:
    return work.length <= TILE // 2 or work.slots * WARP >= work.device_threads


def _rows(work: Work, per_lane: int) -> Launch:
    width = _lanes_for(work.length, per_lane)
    return Launch("rows", work.slots * width, width)


def _columns(work: Work) -> Launch:
    """Chunks fill the device, but none is so short that its total costs more than its elements."""
    wanted = max(1, work.device_threads // (2 * work.slots))
    length = BAND * max(4, _ceil_div(work.length, BAND * wanted))
    chunks = max(1, _ceil_div(work.length, length))
    return Launch("columns", work.slots * chunks, 1, chunks, length)


def _lanes_for(items: int, per_lane: int) -> int:
    return min(WARP, 1 << max(0, _ceil_div(items, per_lane) - 1).bit_length())


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)
