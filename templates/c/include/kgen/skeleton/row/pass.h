// The loops of one pass of a row kernel. It is included once for each.
#include "../fold/state.h"

// The results' cache lines come in while the last pass computes.
KGEN_INLINE void prefetch_along(tile t, int64_t slot, int64_t i)
{
#define PREFETCH_OUTPUT(name, k, size, ...) \
    if (OP(IS_LAST) && IS_ALONG(k))         \
        kgen_prefetch_ahead(kgen_cell(t.run[k], slot, i, size), 0);
    OUTPUTS(PREFETCH_OUTPUT)
}

KGEN_INLINE state read_along(tile t, int64_t slot, int64_t i)
{
    if (OP(IS_LAST) && OP(IS_COSTLY) && t.prefetches_along)
        prefetch_along(t, slot, i);
    return read_at(t, slot, i, POSITIONS(lane_numbers(), t.index + i));
}

KGEN_INLINE state read_across(tile t, int64_t slot, int64_t i) { return read_at(t, i, slot, POSITION(t.index + i)); }

#include "../fold/along.h"

// Folds the strip of vectors of slots that starts at `first`, and adds what follows from that to `k`.
KGEN_INLINE void fold_strip(tile t, int64_t first, int vectors, known *k)
{
    total totals[STRIP];
    for (int v = 0; v < vectors; v++)
        totals[v] = widen(init());
    for (int64_t start = 0, end; start < t.length; start = end) {
        end = kgen_band_end(start, t.length);
        for (int v = 0; v < vectors; v++) {
            const int64_t slot = kgen_min(first + v * LANES, t.slots - LANES);
            t.k = k[v];
            state a = read_across(t, slot, start);
            for (int64_t i = start + 1; i < end; i++)
                a = apply(a, read_across(t, slot, i));
            totals[v] = combine(totals[v], widen(a));
        }
    }
    for (int v = 0; v < vectors; v++)
        k[v] = settle(k[v], narrow(totals[v]), t.count);
}

#undef PASS
#undef PASS_TRAITS
#undef FIELDS
