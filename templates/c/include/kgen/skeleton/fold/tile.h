// Reads a tile of the operands in RUNS(X). Its loops count in the order of the visit, which is turned round here.
#pragma once

// A spec's `shapes` set these, and so does a large call with a short axis.
#ifndef FIXED_B
#define FIXED_B 0
#endif
#ifndef FIXED_C
#define FIXED_C 0
#endif

// A kgen_tile that can live in registers.
typedef struct {
    kgen_run run[KGEN_COUNT(RUNS)];
    int64_t slots, length, index, count;
    bool fresh, prefetches_along, prefetches_across, is_cached, outgrows_cache, only_folds;
} tile;

KGEN_INLINE tile open_tile(const kgen_tile *t)
{
#define GIVEN(name, k, ...) t->run[k],
    return (tile){
        .run = {RUNS(GIVEN)}, t->slots, t->length, t->index, t->count, t->fresh,
        .prefetches_along = OP(IS_COSTLY) || OP(CHOOSES) || !kgen_prefetcher_keeps_up(),
        .outgrows_cache = !OP(REVERSES) && t->outgrows_cache && kgen_has_middling_rows(t),
    };
}

KGEN_INLINE bool is_worth_prefetching_across(tile t)
{
    return !t.outgrows_cache && t.slots >= WIDE_ROW * LANES && !kgen_prefetcher_keeps_up();
}

// The CPU's own prefetcher stops at each page, and loses track of many rows at once.
KGEN_INLINE void prefetch_tile(tile t, int64_t row, int64_t column, int64_t bytes)
{
#define PREFETCH(name, k, size, ...) kgen_prefetch_ahead(kgen_cell(t.run[k], row, column, size), bytes);
    if (t.is_cached)
        return;
    RUNS(PREFETCH)
}

// A walk down the columns of rows `first` to `end` jumps about, which memory is slow to follow. So each
// vector of slots asks for its share of what lies ahead, in order.
KGEN_INLINE void prefetch_in_order(tile t, int64_t first, int64_t end, int64_t slot)
{
    for (int64_t i = 0; t.outgrows_cache && i < end - first; i++)
        prefetch_tile(t, first, slot * (end - first) + i * LANES, AHEAD_IN_ORDER);
}

// A scan asks as it writes.
KGEN_INLINE void prefetch_along(tile t, int64_t slot, int64_t i)
{
    if (!OP(SCANS))
        prefetch_tile(t, slot, i, AHEAD_ALONG);
}

#if OP(SHORTENS_POSITIONS)
typedef int32_t position;
#elif OP(READS_INDEX)
typedef int64_t position;
#else
typedef lane position;
#endif
typedef position positions __attribute__((vector_size(LANES * sizeof(position))));

#define LOAD(name, k, size, memory, lane) load_##memory(kgen_cell(t.run[k], row, column, size)),

KGEN_INLINE state read_at(tile t, int64_t row, int64_t column, positions index)
{
    return read(INPUTS(LOAD) index, t.count);
}

// LANES elements of a slot's row, from the ith that is visited.
KGEN_INLINE state read_along(tile t, int64_t slot, int64_t i)
{
#if OP(REVERSES)
    i = t.length - LANES - i;
    return permute(read_at(t, slot, i, POSITIONS(lane_numbers(), t.index + i)), LANES - 1 - lane_numbers());
#else
    if (!OP(SCANS) && t.prefetches_along)
        prefetch_along(t, slot, i);
    return read_at(t, slot, i, POSITIONS(lane_numbers(), t.index + i));
#endif
}

// The ith element that is visited, of LANES slots.
KGEN_INLINE state read_across(tile t, int64_t slot, int64_t i)
{
    if (OP(REVERSES))
        i = t.length - 1 - i;
    if (t.prefetches_across)
        prefetch_tile(t, i, slot, AHEAD_ACROSS);
#if KGEN_COUNT(INPUTS) > 1 && !OP(SCANS)
#define LOAD_OR_SPLAT(name, k, size, memory, lane) load_##memory(kgen_cell(t.run[k], i, slot, t.run[k].step)),
    return read(INPUTS(LOAD_OR_SPLAT) POSITION(t.index + i), t.count);
#else
    return read_at(t, i, slot, POSITION(t.index + i));
#endif
}

// Each lane's number over n.
KGEN_RARE vlane divide_lanes(int n)
{
    lane quotients[LANES];
    for (int l = 0, quotient = 0; l < LANES; l++) {
        quotient += l == (quotient + 1) * n;
        quotients[l] = quotient;
    }
    return KGEN_OF_LANE(load_)(quotients);
}

// Moves the tile `t` on by so many blocks, which lie steps[k] bytes apart.
KGEN_INLINE tile skip_blocks(tile t, int64_t blocks, const int64_t *steps)
{
#define SKIP_BLOCKS(name, k, ...) t.run[k].data += blocks * steps[k];
    RUNS(SKIP_BLOCKS)
    return t;
}
