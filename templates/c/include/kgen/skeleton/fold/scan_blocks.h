// Scans whole (B, C) blocks: each down a vector of its columns at a time, or several within one vector.
#pragma once

#include "short.h"

KGEN_INLINE void run_down(tile t, int64_t slot)
{
    total columns = widen(init());
    for (int64_t first = 0, end; first < t.length; first = end) {
        end = kgen_min(t.length, first + SCAN_BLOCK);
        columns = scan_band(t, slot, first, end, columns);
    }
}

// Scans dense blocks that fit a vector, as many at a time as do.
KGEN_INLINE void scan_within_vectors(tile t, int64_t count)
{
    const int size = (int)(t.length * t.slots), stride = LANES - LANES % size;
    const int step = (int)(OP(REVERSES) ? -t.slots : t.slots);
    const vlane row = divide_lanes(t.slots) - divide_lanes(size) * (lane)t.length;
    const vlane visited = OP(REVERSES) ? (lane)(t.length - 1) - row : row;
    for (int64_t i = 0; i < count * size; i += stride) {
        prefetch_tile(t, 0, i, AHEAD_ALONG);
        state a = apply(init(), read_at(t, 0, i, POSITIONS(row, 0)));
        KGEN_UNROLL for (int level = 0; level < LANE_BITS; level++)
            if (1 << level < t.length)
                a = scan_level(a, visited, step, level);
        if (OP(EXCLUDES))
            a = blend(init(), permute(a, lane_numbers() - (lane)step), visited > 0);
        write_at(t, 0, i, POSITIONS(row, 0), a);
    }
}

// A row of a few vectors is one block, and is scanned where it lies. The odd elements come first, as in `scan_rows`.
KGEN_INLINE void scan_short_rows(tile t, int64_t rows)
{
#define BY_ROWS(name, k, size, ...) t.run[k].row_step = SHORT_B * size;
    enum { ODD = SHORT_B % LANES };
    RUNS(BY_ROWS)
    const total none = widen(init());
    const vlane is_odd = lane_numbers() < (lane)ODD;
    for (int64_t row = 0; row < rows; row++) {
        state block = open_block(none);
        if (ODD)
            block = scan_vector(t, row, 0, none, block, blend(init(), read_along(t, row, 0), is_odd));
        KGEN_UNROLL for (int i = ODD; i < SHORT_B; i += LANES)
            block = scan_vector(t, row, i, none, block, read_along(t, row, i));
    }
}

static void NAMED(blocks)(const kgen_tile *given, int64_t count, const int64_t *steps)
{
    tile t = open_tile(given);
    if (IS_SHORT)
        t.length = t.count = SHORT_B;
    if (SHORT_B >= UNTURNED_ROW * LANES && t.slots == 1) {
        scan_short_rows(t, count);
        return;
    }
    if (IS_SHORT && run_short_blocks(t, count, steps, NULL))
        return;
    if (t.slots < LANES && t.length * t.slots <= LANES) {
        scan_within_vectors(t, count);
        return;
    }
    for (int64_t block = 0; block < count; block++, t = skip_blocks(t, 1, steps)) {
        for (int64_t next = 0; next < t.slots; next += LANES) {
            const int64_t slot = kgen_max(0, kgen_min(next, t.slots - LANES));
            prefetch_in_order(t, 0, t.length, slot);
            run_down(t, slot);
        }
    }
}
