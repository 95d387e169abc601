// The variants for C-ordered arrays whose B, C or both are the constants FIXED_B and FIXED_C.
#pragma once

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

enum { FEW = FIXED_C > 1 ? FIXED_C : FIXED_B ? FIXED_B : 1, IS_FEW = FEW < 64 };
enum { PIECE = KGEN_PIECE_LENGTH(FEW), PITCH = PIECE + LANES };

// Rows of FEW elements don't fill vectors, so pieces of the tile are transposed. `by_rows` if they are rows of B.
KGEN_INLINE void in_transposed_pieces(tile t, total *totals, action how, bool by_rows)
{
#define BUFFER(name, k, size, ...)                               \
    _Alignas(64) char buffer##k[IS_FEW ? FEW * PITCH * size : 1]; \
    piece.run[k] = (kgen_run){buffer##k, size, PITCH * size};
#define PACK(name, k, size, ...) kgen_pack_rows(piece.run[k], t.run[k].data + first * FEW * size, n, FEW, size);
#define UNPACK(name, k, size, ...) kgen_unpack_rows(t.run[k].data + first * FEW * size, piece.run[k], n, FEW, size);
    tile piece = t;
    piece.is_cached = true;
    RUNS(BUFFER)
    const int64_t many = by_rows ? t.slots : t.length;
    for (int64_t done = 0, n; done < many; done += n) {
        n = many - done < PITCH ? many - done : PIECE;
        const int64_t first = OP(REVERSES) && !by_rows ? many - done - n : done;
        INPUTS(PACK)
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
            OUTPUTS(UNPACK)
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
