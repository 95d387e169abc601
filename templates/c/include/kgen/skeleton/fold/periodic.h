// Dense blocks of fewer columns than lanes, each as one run. The operator must commute, and the visit go forwards.
#pragma once

// A vector takes as many whole rows as fit, so that each lane stays with one column. What is left of a block
// after its `vectors` is its tail, which is loaded from `shift` elements sooner so as to end with the block.
typedef struct {
    int64_t size, vectors;
    lane columns, rows, stride, shift;
    vlane row, column;
    vlane tail, tail_row;  // where each of that load's lanes is: in the last whole vector, or in one more
} period;

KGEN_INLINE period period_of(tile t)
{
    period p = {.size = t.length * t.slots, .columns = t.slots, .rows = LANES / t.slots};
    p.stride = p.rows * p.columns;
    p.vectors = (p.size - LANES) / p.stride + 1;
    p.shift = p.vectors * p.stride - (p.size - LANES);
    p.row = divide_lanes(p.columns);
    p.column = lane_numbers() - p.row * p.columns;
    const vlane place = lane_numbers() - p.shift;
    p.tail = place + KGEN_OF_LANE(select_)(place < 0, splat_lane(p.stride), splat_lane(LANES));
    p.tail_row = KGEN_OF_LANE(mix_)(p.row - p.rows, p.row, p.tail);
    return p;
}

KGEN_INLINE state read_rows(tile t, period p, int64_t v)
{
    if (t.prefetches_along)
        prefetch_tile(t, 0, v * p.stride, AHEAD_ALONG);
    return read_at(t, 0, v * p.stride, POSITIONS(p.row, t.index + v * p.rows));
}

KGEN_INLINE positions tail_positions(tile t, period p) { return POSITIONS(p.tail_row, t.index + p.vectors * p.rows); }

KGEN_INLINE state read_tail(tile t, period p)
{
    const vlane from = lane_numbers() + p.shift;
    return blend(init(), permute(read_at(t, 0, p.size - LANES, tail_positions(t, p)), from), from < LANES);
}

#if !OP(COMPENSATES)
// The first lanes of the result hold the columns' folds.
KGEN_INLINE state fold_periods(tile t, period p)
{
    state a;
    total all = widen(init());
    for (int64_t v = 0; v < p.vectors;) {
        const int64_t end = kgen_min(p.vectors, v + FOLD_BAND);
        for (a = read_rows(t, p, v++); v < end; v++)
            a = append(a, read_rows(t, p, v));
        if (p.vectors > FOLD_BAND)
            all = combine(all, widen(a));
    }
    if (p.vectors > FOLD_BAND)
        a = narrow(all);
    if (p.shift < LANES)
        a = apply(a, read_tail(t, p));
    KGEN_UNROLL for (int level = 0; level < LANE_BITS; level++) {
        const vlane later = lane_numbers() + (lane)(p.columns << level);
        if (1 << level < p.rows)
            a = blend(a, apply(a, permute(a, later)), later < p.stride);
    }
    return a;
}

KGEN_INLINE void fold_periodic(tile t, total *totals)
{
    const total tile_total = widen(fold_periods(t, period_of(t)));
    *totals = t.fresh ? tile_total : combine(*totals, tile_total);
}
#endif

#if OP(SCANS)
KGEN_INLINE state scan_rows_of(period p, state a)
{
    KGEN_UNROLL for (int level = 0; level < LANE_BITS; level++)
        if (1 << level < p.rows)
            a = scan_level(a, p.row, p.columns, level);
    return a;
}

// What is written for a vector, given the folds up to its first row and up to each of its own.
KGEN_INLINE state results_of(period p, state before, state a)
{
#if OP(EXCLUDES)
    return blend(before, permute(a, lane_numbers() - p.columns), p.row > 0);
#else
    return a;
#endif
}

// Writes vector v of a run, which has been scanned, and returns what it wrote.
KGEN_INLINE state write_rows(tile t, period p, int64_t v, total columns, state before, state a)
{
    const state written = result(columns, results_of(p, before, a));
#if OP(COMPENSATES)
    if (t.only_folds)
        return written;
#endif
    prefetch_tile(t, 0, v * p.stride, AHEAD_ALONG);
    write_at(t, 0, v * p.stride, POSITIONS(p.row, t.index + v * p.rows), written);
    return written;
}

// Scans a run on from `columns`, and returns that with it. Each lane of both is for its column.
// As along a row, each step takes two vectors.
KGEN_INLINE total scan_periods(tile t, period p, total columns)
{
    const vlane last_row = p.column + (lane)(p.stride - p.columns);
    state block = open_block(columns), written = block;
    for (int64_t v = 0; v < p.vectors; v += 2) {
        if (v / 2 % SCAN_BLOCK == 0 && v > 0) {
            columns = close_block(columns, block);
            block = open_block(columns);
        }
        const state a = scan_rows_of(p, read_rows(t, p, v)), last = permute(a, last_row);
        if (v + 1 == p.vectors) {
            written = write_rows(t, p, v, columns, block, apply(block, a));
            block = apply(block, last);
            break;
        }
        const state b = apply(last, scan_rows_of(p, read_rows(t, p, v + 1)));
        write_rows(t, p, v, columns, block, apply(block, a));
        written = write_rows(t, p, v + 1, columns, apply(block, last), apply(block, b));
        block = apply(block, permute(b, last_row));
    }
    if (p.shift < LANES) {
        const state a = scan_rows_of(p, read_tail(t, p));
        const state tail = result(columns, results_of(p, block, apply(block, a)));
        write_at(t, 0, p.size - LANES, tail_positions(t, p), mix(written, tail, p.tail));
        block = apply(block, permute(a, last_row));
    }
    return close_block(columns, block);
}

KGEN_INLINE void scan_periodic(tile t, total *totals)
{
    const period p = period_of(t);
    *totals = scan_periods(t, p, permute_total(*totals, p.column));
}
#endif

static void NAMED(periodic_blocks)(const kgen_tile *given, int64_t count, const int64_t *steps)
{
    tile t = open_tile(given);
    const period p = period_of(t);
#if !OP(SCANS)
    char *out[] = {OUTPUTS(GIVEN_DATA)};
#endif
    for (int64_t block = 0; block < count; block++, t = skip_blocks(t, 1, steps)) {
#if OP(SCANS)
        scan_periods(t, p, widen(init()));
#else
        write_total(widen(fold_periods(t, p)), t.count, out, block * t.slots);
#endif
    }
}
