// Folds a row for a commutative reduction that waits for memory. The fewer instructions it spends on a vector, the
// more loads are in flight. So one loop moves the pointers along the whole row.

KGEN_INLINE tile skip(tile t, int64_t rows, int64_t columns)
{
#define SKIP(name, k, size, ...) t.run[k].data = kgen_cell(t.run[k], rows, columns, size);
    RUNS(SKIP)
    return t;
}

// Folds the next 1, 4 or 8 vectors, in chains of up to four.
KGEN_INLINE state fold_next(tile t, int vectors)
{
    if (t.prefetches_along)
        KGEN_UNROLL for (int v = 0; v < vectors; v++)
            prefetch_along(t, 0, v * LANES);
    t.prefetches_along = false;
    state chain[2];
    KGEN_UNROLL for (int v = 0; v < vectors; v++) {
        const state next = read_along(t, 0, v * LANES);
        chain[v / 4] = v % 4 ? apply(chain[v / 4], next) : next;
        kgen_keep_order();
    }
    return vectors > 4 ? apply(chain[0], chain[1]) : chain[0];
}

// Folds the rest of a row, which is less than eight vectors.
KGEN_INLINE state fold_rest(tile t, int64_t left)
{
    state a = init();
    if (left >= 4 * LANES) {
        a = fold_next(t, 4);
        left -= 4 * LANES, t = skip(t, 0, 4 * LANES);
    }
    for (; left >= LANES; left -= LANES, t = skip(t, 0, LANES))
        a = apply(a, fold_next(t, 1));
    if (left)  // the last vector steps back to fit
        a = blend(a, apply(a, fold_next(skip(t, 0, left - LANES), 1)), lane_numbers() >= (lane)(LANES - left));
    return a;
}

// Folds `ways` rows side by side, each into one vector. They lie `gap` apart, both in the tile and in `rows`.
KGEN_INLINE void fold_abreast(tile t, int ways, int64_t gap, state *rows)
{
    const int64_t left = t.length % (8 * LANES);
    const bool is_one_block = !OP(FOLDS_IN_BLOCKS) || t.length <= SOLE_BLOCK * 8 * LANES;
    int64_t groups = t.length / (8 * LANES);
    state a[ROWS_ABREAST];
    total blocks[ROWS_ABREAST];
    for (int w = 0; w < ways; w++)
        a[w] = init(), blocks[w] = widen(init());
    for (int64_t n = is_one_block ? groups : CHAINED_BLOCK;; n = kgen_min(groups, CHAINED_BLOCK)) {
        for (groups -= n; n > 0; n--, t = skip(t, 0, 8 * LANES))
            for (int w = 0; w < ways; w++)
                a[w] = apply(a[w], fold_next(skip(t, w * gap, 0), 8));
        if (!OP(FOLDS_IN_BLOCKS) || groups == 0)
            break;
        for (int w = 0; w < ways; w++)
            blocks[w] = combine(blocks[w], widen(a[w])), a[w] = init();
    }
    for (int w = 0; w < ways; w++) {
        const state row = left ? apply(a[w], fold_rest(skip(t, w * gap, 0), left)) : a[w];
        rows[w * gap] = is_one_block ? row : narrow(combine(blocks[w], widen(row)));
    }
}

KGEN_INLINE state fold_row(tile t, int64_t slot)
{
    state row;
    fold_abreast(skip(t, slot, 0), 1, 0, &row);
    return row;
}
