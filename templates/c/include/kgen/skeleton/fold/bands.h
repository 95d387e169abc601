// Walks across a tile's columns, a few rows at a time, with the `take_band` that is defined before it.
#pragma once

KGEN_INLINE void walk_bands(tile t, total *totals)
{
    t.prefetches_across = is_worth_prefetching_across(t);
    for (int64_t first = 0; first < t.length; first += SCAN_BAND) {
        const int64_t end = kgen_min(t.length, first + SCAN_BAND);
        for (int64_t v = 0; v * LANES < t.slots; v++) {
            const int64_t slot = kgen_min(v * LANES, t.slots - LANES);
            prefetch_in_order(t, first, end, slot);
            take_band(t, slot, first, end, &totals[v]);
        }
    }
}
