// Folds a row a block at a time, which suits any fold.

// A prefetcher follows a row best if the same few loads go through all of it, in order.
KGEN_INLINE void read_four(state *v, tile t, int64_t slot, int64_t i)
{
    if (t.prefetches_along)
        KGEN_UNROLL for (int k = 0; k < 4; k++)
            prefetch_along(t, slot, i + k * LANES);
    t.prefetches_along = false;
    KGEN_UNROLL for (int k = 0; k < 4; k++)
        v[k] = read_along(t, slot, i + k * LANES);
}

// Joins a slot's elements from i to `end` to `a`, a vector at a time. The last one steps back to fit.
KGEN_INLINE state join_rest(state a, tile t, int64_t slot, int64_t i, int64_t end, bool has_elements)
{
    for (; i + LANES <= end; i += LANES)
        a = has_elements ? join(a, read_along(t, slot, i)) : join_any(a, read_along(t, slot, i));
    if (i < end)
        a = join_any(a, blend(init(), read_along(t, slot, end - LANES), lane_numbers() >= (lane)(i + LANES - end)));
    return a;
}

// Folds a slot's elements from i to `end`, of which there are at least LANES, into one vector.
KGEN_INLINE state fold_block(tile t, int64_t slot, int64_t i, int64_t end)
{
    state a = init();
    if (OP(APPENDS) || OP(IS_COSTLY))  // `append` takes no `init`, and a costly loop would rather save the step
        a = read_along(t, slot, i), i += LANES;
    for (state v[4]; i + 4 * LANES <= end; i += 4 * LANES) {
        read_four(v, t, slot, i);
        a = join(a, join(join(v[0], v[1]), join(v[2], v[3])));
    }
#if OP(FOLDS_IN_BLOCKS) && OP(COMMUTES)
    // The rest is folded apart, so that `a` is rounded only once more.
    return i == end ? a : apply(a, join_rest(init(), t, slot, i, end, false));
#else
    return join_rest(a, t, slot, i, end, true);
#endif
}

#if OP(CHOOSES)
// Few blocks hold anything that beats what came before, and looking costs far less than folding.
KGEN_INLINE bool may_beat(state a, tile t, int64_t slot, int64_t i, int64_t end)
{
    __typeof__(beats(a, a)) found = {0};
    for (state v[4]; i + 4 * LANES <= end; i += 4 * LANES) {
        read_four(v, t, slot, i);
        found |= beats(a, v[0]) | beats(a, v[1]) | beats(a, v[2]) | beats(a, v[3]);
    }
    for (; i < end; i += LANES)
        found |= beats(a, read_along(t, slot, kgen_min(i, end - LANES)));
    return kgen_any_bit(&found, sizeof found);
}

// Goes on from `best`, unless the row `is_fresh`.
KGEN_INLINE state fold_row_from(tile t, int64_t slot, state best, bool is_fresh)
{
    for (int64_t i = 0, end; i < t.length; i = end) {
        end = kgen_block_end(i, t.length);
        if ((is_fresh && i == 0) || may_beat(best, t, slot, i, end)) {
            const state block = fold_block(t, slot, i, end);
            if (end == t.length)
                return i == 0 ? block : apply(best, block);
            best = fold_lanes(apply(best, block));
        }
    }
    return best;
}

KGEN_INLINE state fold_row(tile t, int64_t slot) { return fold_row_from(t, slot, init(), true); }
#elif OP(FOLDS_IN_BLOCKS)
KGEN_INLINE state fold_row(tile t, int64_t slot)
{
    total row = widen(init());
    for (int64_t i = 0, end; i < t.length; i = end) {
        end = kgen_block_end(i, t.length);
        const state block = fold_block(t, slot, i, end);
        if (i == 0 && end == t.length)
            return block;
        row = combine(row, widen(OP(COMMUTES) ? block : fold_lanes(block)));
    }
    return OP(COMMUTES) ? narrow(row) : blend(init(), narrow(row), lane_numbers() == 0);
}
#else
KGEN_INLINE state fold_row(tile t, int64_t slot) { return fold_block(t, slot, 0, t.length); }
#endif
