// Scans a tile on from its states, along its rows or across its columns.
#pragma once

// One level of Sklansky's tree: the later half of each group of rows takes in the last result of the earlier half.
// `row` is each lane's, and a lane's next row is `step` lanes on.
KGEN_INLINE state scan_level(state a, vlane row, int step, int level)
{
    const vlane bit = splat_lane(1 << level), rows_back = (row & (bit - 1)) + 1;
    return blend(a, apply(permute(a, lane_numbers() - rows_back * (lane)step), a), (row & bit) != 0);
}

// Lane l of the result is the fold of lanes 0 to l.
KGEN_INLINE state scan_lanes(state a)
{
    KGEN_UNROLL for (int level = 0; level < LANE_BITS; level++) {
        // As scan_level, but idle lanes stay within their group, which makes for a cheaper shuffle.
        const vlane lanes = lane_numbers(), bit = splat_lane(1 << level);
        a = blend(a, apply(permute(a, (lanes & ~bit) | (bit - 1)), a), (lanes & bit) != 0);
    }
    return a;
}

KGEN_INLINE state last_lane(state a) { return permute(a, splat_lane(LANES - 1)); }

#if OP(COMPENSATES)
// What a scan of two vectors ends in, to the last bit. Even lanes work on `a`, and odd ones on `b`.
KGEN_INLINE state fold_pair(state a, state b)
{
    const vlane lanes = lane_numbers(), evens = (lanes & ~1) + (lanes & 1) * LANES;
    state both = apply(mix(a, b, evens), mix(a, b, evens + 1));
    KGEN_UNROLL for (int level = 1; level < LANE_BITS; level++)
        both = apply(permute(both, lanes ^ splat_lane(1 << level)), both);
    return last_lane(apply(permute(both, lanes ^ 1), both));
}
#endif

// Writes a scanned vector of a row, given its block so far and the last result before it in that.
KGEN_INLINE void write_scanned(tile t, int64_t slot, int64_t i, total row, state before, state a)
{
#if OP(EXCLUDES)
    write_along(t, slot, i, result(row, mix(before, a, lane_numbers() + (LANES - 1))));
#else
    write_along(t, slot, i, result(row, a));
#endif
}

// Takes a block on by one vector.
KGEN_INLINE state scan_vector(tile t, int64_t slot, int64_t i, total row, state block, state a)
{
    a = scan_lanes(a);
    write_scanned(t, slot, i, row, block, apply(block, a));
    return apply(block, last_lane(a));
}

// By two, as one more level of the tree. Each step waits for the last, so there should be few.
KGEN_INLINE state scan_pair(tile t, int64_t slot, int64_t i, total row, state block)
{
    state a = read_along(t, slot, i), b = read_along(t, slot, i + LANES);
#if OP(COMPENSATES)
    if (t.only_folds) {
        if (t.prefetches_along)
            prefetch_tile(t, slot, OP(REVERSES) ? t.length - LANES - i : i, AHEAD);
        return apply(block, fold_pair(a, b));
    }
#endif
    a = scan_lanes(a);
    b = apply(last_lane(a), scan_lanes(b));
    write_scanned(t, slot, i, row, block, apply(block, a));
    write_scanned(t, slot, i + LANES, row, apply(block, a), apply(block, b));
    return apply(block, last_lane(b));
}

KGEN_INLINE void scan_rows(tile t, total *totals)
{
    // The odd elements come first, so that whole vectors overwrite what their store spills.
    const int64_t odd = t.length % LANES, pairs_from = t.length % (2 * LANES);
    for (int64_t slot = 0; slot < t.slots; slot++) {
        const vlane lanes = lane_numbers(), own = splat_lane(slot % LANES);
        total *kept = &totals[slot / LANES], row = permute_total(*kept, own);
        state block = open_block(row);
        for (int64_t i = 0, n = odd ? odd : LANES; i < pairs_from; i += n, n = LANES)
            block = scan_vector(t, slot, i, row, block, blend(init(), read_along(t, slot, i), lanes < (lane)n));
        // Those count as two of the first block's steps.
        for (int64_t i = pairs_from, steps = SCAN_BLOCK - 2;; steps = SCAN_BLOCK, block = open_block(row)) {
            for (const int64_t end = kgen_min(t.length, i + steps * 2 * LANES); i < end; i += 2 * LANES)
                block = scan_pair(t, slot, i, row, block);
            row = close_block(row, block);
            if (i == t.length)
                break;
        }
        *kept = blend_total(*kept, row, lanes == own);
    }
}

// Scans a vector of columns from row `first` to `end`, as one block.
KGEN_INLINE total scan_band(tile t, int64_t slot, int64_t first, int64_t end, total columns)
{
    state block = open_block(columns);
    for (int64_t i = first; i < end; i++) {
        const state next = apply(block, read_across(t, slot, i));
        write_across(t, slot, i, result(columns, OP(EXCLUDES) ? block : next));
        block = next;
    }
    return close_block(columns, block);
}

KGEN_INLINE void take_band(tile t, int64_t slot, int64_t first, int64_t end, total *kept)
{
#if OP(COMPENSATES)
    kept->own = scan_band(t, slot, first, end, *kept).own;
#else
    *kept = scan_band(t, slot, first, end, *kept);
#endif
}

#include "bands.h"

KGEN_INLINE void scan_columns(tile t, total *totals) { walk_bands(t, totals); }
