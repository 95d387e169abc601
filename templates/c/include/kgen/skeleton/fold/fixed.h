// The variants for C-ordered arrays whose B, C or both are the constants FIXED_B and FIXED_C.
#pragma once

#include "turned.h"

#define HAS_FIXED_ROWS (FIXED_C == 1 || (FIXED_B && !FIXED_C))
#define HAS_FIXED_COLUMNS (FIXED_C > 1 || (FIXED_B && !FIXED_C))

#if FIXED_B || FIXED_C
typedef enum { FOLD, SCAN } action;

// Calls fold_rows, scan_columns or the like.
#if FOLDS && OP(SCANS)
#define ACT(layout, ...) (how == FOLD ? fold_##layout(__VA_ARGS__) : scan_##layout(__VA_ARGS__))
#elif FOLDS
#define ACT(layout, ...) fold_##layout(__VA_ARGS__)
#else
#define ACT(layout, ...) scan_##layout(__VA_ARGS__)
#endif

enum { SHORTER = FIXED_C > 1 ? FIXED_C : FIXED_B ? FIXED_B : 1, IS_FEW = SHORTER < 64 };

// `by_rows` if the short rows are rows of B.
KGEN_INLINE void in_transposed_pieces(tile t, total *totals, action how, bool by_rows)
{
    enum { FEW = IS_FEW ? SHORTER : 1, PIECE = PIECE_OF(FEW), PITCH = PIECE + LANES };
    tile piece = t;
    piece.is_cached = true;
    RUNS(TURNED)
    const int64_t many = by_rows ? t.slots : t.length;
    for (int64_t done = 0, n; done < many; done += n) {
        n = many - done < PITCH ? many - done : PIECE;
        const int64_t first = OP(REVERSES) && !by_rows ? many - done - n : done;
        INPUTS(TURN)
        if (by_rows) {
            piece.slots = kgen_whole_vectors(n);
            ACT(columns, piece, totals + done / LANES);
        } else {
            piece.length = n;
            piece.index = t.index + first;
            piece.fresh = t.fresh && done == 0;
            ACT(rows, piece, totals);
        }
#if OP(SCANS)
        if (how == SCAN) {
            OUTPUTS(TURN_BACK)
        }
#endif
    }
}

KGEN_INLINE void take_fixed_rows(tile t, total *totals, action how)
{
    if (FIXED_B)
        t.length = t.count = FIXED_B;
    if (FIXED_B && IS_FEW && FIXED_B < 2 * LANES)
        in_transposed_pieces(t, totals, how, true);
    else
        ACT(rows, t, totals);
}

KGEN_INLINE void take_fixed_columns(tile t, total *totals, action how)
{
    if (FIXED_B)
        t.length = t.count = FIXED_B;
    if (FIXED_C)
        t.slots = FIXED_C;
    if (!FIXED_C || FIXED_C >= LANES)
        ACT(columns, t, totals);
    else
#if IS_PERIODIC
        ACT(periodic, t, totals);
#else
        in_transposed_pieces(t, totals, how, false);
#endif
}

KGEN_INLINE void fold_fixed_rows(tile t, total *totals) { take_fixed_rows(t, totals, FOLD); }
KGEN_INLINE void scan_fixed_rows(tile t, total *totals) { take_fixed_rows(t, totals, SCAN); }
KGEN_INLINE void fold_fixed_columns(tile t, total *totals) { take_fixed_columns(t, totals, FOLD); }
KGEN_INLINE void scan_fixed_columns(tile t, total *totals) { take_fixed_columns(t, totals, SCAN); }
#endif
