// What blocks do where B is a short constant. It is unrolled, and rows are transposed so that vectors go across them.
#pragma once

#include "turned.h"

enum { IS_SHORT = FIXED_B && FIXED_B <= LONGEST_UNROLLED, SHORT_B = IS_SHORT ? FIXED_B : 1 };

#if OP(SCANS)
KGEN_INLINE void run_unrolled(tile t, int64_t slot, char *const *out, int64_t place)
{
    total columns = widen(init());
    state block = open_block(columns);
    KGEN_UNROLL for (int i = 0; i < SHORT_B; i++) {
        if (i > 0 && i % SCAN_BLOCK == 0)
            columns = close_block(columns, block), block = open_block(columns);
        const state next = apply(block, read_across(t, slot, i));
        write_across(t, slot, i, result(columns, OP(EXCLUDES) ? block : next));
        block = next;
    }
}
#else
KGEN_INLINE state fold_unrolled(tile t, int64_t slot, int first, int end)
{
    state a = read_across(t, slot, first);
    KGEN_UNROLL for (int i = first + 1; i < end; i++)
        a = append(a, read_across(t, slot, i));
    return a;
}

// The results go to that `place` in `out`.
KGEN_INLINE void run_unrolled(tile t, int64_t slot, char *const *out, int64_t place)
{
    const int end = (int)kgen_band_end(0, SHORT_B);
    total all = widen(fold_unrolled(t, slot, 0, end));
    if (end < SHORT_B)
        all = join_band(all, fold_unrolled(t, slot, end, SHORT_B));
    write_total(all, SHORT_B, out, place);
}
#endif

KGEN_INLINE void run_short_rows(tile t, int64_t rows, char *const *out)
{
    enum { FEW = SHORT_B, PITCH = PIECE_OF(FEW) };
    tile piece = t;
    RUNS(TURNED)
    for (int64_t first = 0; first < rows; first += PITCH) {
        const int64_t n = kgen_min(PITCH, rows - first);
        INPUTS(TURN)
        for (int64_t slot = 0; slot < n; slot += LANES)
            run_unrolled(piece, slot, out, first + slot);
#if OP(SCANS)
        OUTPUTS(TURN_BACK)
#endif
    }
}

// Returns whether the blocks were its kind.
KGEN_INLINE bool run_short_blocks(tile t, int64_t count, const int64_t *steps, char *const *out)
{
    if (t.slots == 1) {
        run_short_rows(t, count, out);
        return true;
    }
    for (int64_t block = 0; t.slots >= LANES && block < count; block++, t = skip_blocks(t, 1, steps)) {
        for (int64_t next = 0; next < t.slots; next += LANES) {
            const int64_t slot = kgen_min(next, t.slots - LANES);
            prefetch_in_order(t, 0, SHORT_B, slot);
            run_unrolled(t, slot, out, block * t.slots + slot);
        }
    }
    return t.slots >= LANES;
}
