// The loops of a row kernel: its PASSES(X) in turn, along each row or across a strip of columns.
#pragma once

#define PASS_TRAITS 0

KGEN_INLINE tile open_tile(const kgen_tile *t)
{
#define GIVEN(name, k, ...) t->run[k],
    return (tile){.run = {RUNS(GIVEN)}, t->slots, t->length, t->index, t->count, .prefetches_along = true};
}

#if OP(WRITES_ROWS)
// The first and the last vector overlap those between, whose stores are aligned.
KGEN_INLINE void write_row(tile t, int64_t slot)
{
#define ALIGNED(name, k, size, ...) IS_ALONG(k) ? kgen_next_aligned(kgen_row(t.run[k], slot), size, t.length) :
#define PREFETCH_NEXT_ROW(name, k, size, ...) \
    if (IS_ALONG(k))                          \
        kgen_prefetch_ahead(kgen_cell(t.run[k], slot, i, size), t.run[k].row_step);
    write_at(t, slot, 0);
    for (int64_t i = OUTPUTS(ALIGNED) LANES; i < t.length - LANES; i += LANES) {
        INPUTS(PREFETCH_NEXT_ROW)
        write_at(t, slot, i);
    }
    write_at(t, slot, t.length - LANES);
}
#endif

static void NAMED(rows)(const kgen_tile *given, void *states)
{
#define ALONG(pass) t.k = settle_##pass(t.k, fold_lanes_##pass(fold_row_##pass(t, slot)), t.count);
    tile t = open_tile(given);
    for (int64_t slot = 0; slot < t.slots; slot++) {
#if OP(BEGINS)
        t.k = begin(t, slot, splat_lane(0));
#endif
        PASSES(ALONG)
#if OP(WRITES_ROWS)
        write_row(t, slot);
#endif
#if OP(FINISHES)
        finish(t, t.k, slot);  // it spills into the next slots, which are written later
#endif
    }
}

static void NAMED(columns)(const kgen_tile *given, void *states)
{
#define ACROSS(pass) fold_strip_##pass(t, first, vectors, k);
#define SLOT(v) kgen_min(first + (v) * LANES, t.slots - LANES)
    tile t = open_tile(given);
    for (int64_t first = 0; first < t.slots; first += STRIP * LANES) {
        const int vectors = (int)kgen_min(STRIP, kgen_whole_vectors(t.slots - first) / LANES);
        known k[STRIP];
        for (int v = 0; v < vectors; v++)
#if OP(BEGINS)
            k[v] = begin(t, SLOT(v), lane_numbers());
#else
            k[v] = t.k;
#endif
        PASSES(ACROSS)
#if OP(WRITES_ROWS)
        for (int64_t i = 0; i < t.length; i++) {
            for (int v = 0; v < vectors; v++) {
                t.k = k[v];
                write_at(t, i, SLOT(v));
            }
        }
#endif
#if OP(FINISHES)
        for (int v = 0; v < vectors; v++)
            finish(t, k[v], SLOT(v));
#endif
    }
}

const kgen_fold_kernel NAMED(kernel) = {
    .signature = KGEN_SIGNATURE(INPUTS, OUTPUTS),
    .ordered = OP(HAS_POSITIONS),
    .rows.fold = KGEN_FOR(KGEN_ROWS, rows),
    .columns.fold = KGEN_FOR(KGEN_COLUMNS, columns),
    .per_slot = PER_SLOT,
    .kept = KGEN_COUNT(KEPT),
    .kept_size = KGEN_WIDEST,
};
