// Folds a tile into its states, along its rows.
#pragma once

#include "along.h"

// Folds four short rows, which share a loop and a mask, and pairs them up.
KGEN_INLINE state fold_four_rows(tile t, int64_t slot)
{
    state a[4];
    int64_t i = LANES;
    KGEN_UNROLL for (int r = 0; r < 4; r++)
        a[r] = read_along(t, slot + r, 0);
    for (; i + LANES <= t.length; i += LANES)
        KGEN_UNROLL for (int r = 0; r < 4; r++)
            a[r] = join(a[r], read_along(t, slot + r, i));
    const vlane unseen = lane_numbers() >= (lane)(i + LANES - t.length);
    if (i < t.length)
        KGEN_UNROLL for (int r = 0; r < 4; r++)
            a[r] = join_any(a[r], blend(init(), read_along(t, slot + r, t.length - LANES), unseen));
    return pair_up(pair_up(a[0], a[1]), pair_up(a[2], a[3]));
}

#define FOLDS_BATCHES (CHAINS && KGEN_COUNT(INPUTS) <= 2)

#if FOLDS_BATCHES
enum { WAYS = ROWS_ABREAST / KGEN_COUNT(INPUTS) };

// Memory serves a few far-apart streams faster than one. If a batch of rows is large enough for that, this
// folds its parts side by side. Returns how many rows that was.
KGEN_INLINE int64_t fold_batch(tile t, int64_t first, state *rows)
{
#define WIDEN(name, k, size, ...) widest = kgen_max(widest, size);
    int64_t widest = 1;
    INPUTS(WIDEN)
    const int64_t gap = kgen_min(ROW_BATCH, t.slots - first) / WAYS;
    if (t.length <= SHORT_ROW * LANES || gap * t.length * widest < ROW_GAP)
        return 0;
    for (int64_t r = 0; r < gap; r++)
        fold_abreast(skip(t, first + r, 0), WAYS, gap, rows + r);
    return WAYS * gap;
}
#endif

// `so_far` has the slot's state in that lane.
KGEN_INLINE state fold_slot(tile t, int64_t slot, const total *so_far, int own)
{
#if OP(CHOOSES)
    return fold_row_from(t, slot, t.fresh ? init() : permute(narrow(*so_far), splat_lane(own)), t.fresh);
#else
    return fold_row(t, slot);
#endif
}

KGEN_INLINE void fold_rows(tile t, total *totals)
{
    state batch[FOLDS_BATCHES ? ROW_BATCH : LANES];
    for (int64_t first = 0, folded = 0; first < t.slots; first += LANES, totals++) {
#if FOLDS_BATCHES
        if (first % ROW_BATCH == 0)
            folded = first + fold_batch(t, first, batch);
#endif
        state *rows = batch + (FOLDS_BATCHES && first < folded ? first % ROW_BATCH : 0);
        int count = (int)kgen_min(LANES, t.slots - first), level = 0;
        if (!OP(SCANS) && !OP(IS_COSTLY) && count % 4 == 0 && t.length <= SHORT_ROW * LANES) {
            level = 2, count /= 4;
            for (int r = 0; r < count; r++)
                rows[r] = fold_four_rows(t, first + 4 * r);
        }
        for (int r = FOLDS_BATCHES ? (int)kgen_max(0, folded - first) : 0; r < count && level == 0; r++)
            rows[r] = fold_slot(t, first + r, totals, r);

        // Pairing up the rows, and then the pairs, leaves each in a lane of its own.
        for (; level < LANE_BITS; level++, count = (count + 1) / 2) {
            if (count % 2)
                rows[count] = init();
            for (int r = 0; r < count; r += 2)
                rows[r / 2] = pair_up(rows[r], rows[r + 1]);
        }
        *totals = t.fresh ? widen(rows[0]) : combine(*totals, widen(rows[0]));
    }
}
