// Folds a tile into its states, across its columns and a band of rows at a time.
#pragma once

#define IS_CHEAP (!OP(IS_COSTLY) && !OP(CHOOSES) && !OP(SCANS))  // others gain too little for a longer compile

KGEN_INLINE state fold_band(tile t, int64_t slot, int64_t first, int64_t end)
{
    state a = read_across(t, slot, first);
    if (IS_CHEAP && end - first == FOLD_BAND) {  // counting rows would cost more than folding them
        KGEN_UNROLL for (int i = 1; i < FOLD_BAND; i++)
            a = append(a, read_across(t, slot, first + i));
        return a;
    }
    for (int64_t i = first + 1; i < end; i++)
        a = append(a, read_across(t, slot, i));
    return a;
}

// Each holds an element.
KGEN_INLINE total join_band(total so_far, state band)
{
#if OP(WIDENS)
    return combine(so_far, widen(band));
#else
    return append(so_far, band);
#endif
}

// A band of several inputs has more streams than a prefetcher follows. So this walks a dense one in memory
// order, with its states in a buffer. Returns how many vectors of slots that has folded.
KGEN_INLINE int64_t fold_band_by_rows(tile t, total *totals, int64_t first, int64_t end)
{
#define IS_DENSE(name, k, size, ...) || t.run[k].row_step == t.slots * size
    state a[BAND_BYTES / sizeof(state)];
    const int64_t vectors = kgen_min(t.slots / LANES, sizeof a / sizeof *a);
    if (!(false INPUTS(IS_DENSE)) || vectors < WIDE_ROW)
        return 0;
    for (int64_t v = 0; v < vectors; v++)
        a[v] = read_across(t, v * LANES, first);
    for (int64_t i = first + 1; i < end; i++)
        for (int64_t v = 0; v < vectors; v++)
            a[v] = append(a[v], read_across(t, v * LANES, i));
    for (int64_t v = 0; v < vectors; v++)
        totals[v] = t.fresh && first == 0 ? widen(a[v]) : join_band(totals[v], a[v]);
    return vectors;
}

KGEN_INLINE void fold_columns(tile t, total *totals)
{
    t.prefetches_across = is_worth_prefetching_across(t);
    for (int64_t first = 0, end; first < t.length; first = end) {
        end = kgen_band_end(first, t.length);
        int64_t v = IS_CHEAP && KGEN_COUNT(INPUTS) > 1 ? fold_band_by_rows(t, totals, first, end) : 0;
        for (; v * LANES < t.slots; v++) {
            const int64_t slot = kgen_min(v * LANES, t.slots - LANES);
            prefetch_in_order(t, first, end, slot);
            const state a = fold_band(t, slot, first, end);
            totals[v] = t.fresh && first == 0 ? widen(a) : join_band(totals[v], a);
        }
    }
}
