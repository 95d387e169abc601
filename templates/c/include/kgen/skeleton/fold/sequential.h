// Takes each slot's elements one at a time, in order. Vectors go across slots, unless there are too few.
#pragma once

#if OP(SCANS)
#define IN_ORDER(layout) scan_##layout
#else
#define IN_ORDER(layout) fold_##layout
#endif

// Takes the first n elements of a vector of a row. Every lane of `a`, and of the result, holds the state.
KGEN_INLINE state step_along(tile t, int64_t slot, int64_t i, int n, state a)
{
    const state elements = read_along(t, slot, i);
#if OP(SCANS)
    state written = a;
    for (int l = 0; l < n; l++) {
        const state next = apply(a, permute(elements, splat_lane(l)));
        written = blend(written, OP(EXCLUDES) ? a : next, lane_numbers() == splat_lane(l));
        a = next;
    }
    write_along(t, slot, i, written);
#else
    for (int l = 0; l < n; l++)
        a = apply(a, permute(elements, splat_lane(l)));
#endif
    return a;
}

KGEN_INLINE void IN_ORDER(rows)(tile t, total *totals)
{
    // The odd elements come first, so that whole vectors overwrite what their store spills.
    const int odd = (int)(t.length % LANES);
    for (int64_t slot = 0; slot < t.slots; slot++) {
        const vlane own = splat_lane(slot % LANES);
        total *kept = &totals[slot / LANES];
        if (!OP(SCANS) && t.fresh && slot % LANES == 0)
            *kept = init();
        state a = permute(*kept, own);
        if (odd)
            a = step_along(t, slot, 0, odd, a);
        for (int64_t i = odd; i < t.length; i += LANES)
            a = step_along(t, slot, i, LANES, a);
        *kept = blend(*kept, a, lane_numbers() == own);
    }
}

KGEN_INLINE void take_band(tile t, int64_t slot, int64_t first, int64_t end, total *kept)
{
    state a = !OP(SCANS) && t.fresh && first == 0 ? init() : *kept;
    for (int64_t i = first; i < end; i++) {
        const state next = apply(a, read_across(t, slot, i));
#if OP(SCANS)
        write_across(t, slot, i, OP(EXCLUDES) ? a : next);
#endif
        a = next;
    }
    *kept = a;
}

#include "bands.h"

KGEN_INLINE void IN_ORDER(columns)(tile t, total *totals) { walk_bands(t, totals); }
