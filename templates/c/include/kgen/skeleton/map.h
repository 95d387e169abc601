// The loops of a map.
#pragma once

#include "pointwise.h"

#define TO(name, k, size, ...) run[k].data + i * size,

// `to` has a place for each output.
KGEN_INLINE void store_results(char *const *to, results r, kgen_lines streamed)
{
#define STORE(name, k, size, memory, lane)               \
    if (OP(STREAMS) && k == LEAD)                        \
        kgen_store_or_stream(to[0], &r.name, streamed); \
    else                                                 \
        store_##memory(to[k - LEAD], r.name);
    OUTPUTS(STORE)
}

// Computes a row of at least LANES elements. With `streams`, whole cache lines of the first output go past the caches.
KGEN_INLINE void map_row(const kgen_run *run, const numbers *held, int64_t n, bool streams)
{
    // The first and the last vector overlap those between, whose stores can then be aligned. They are read first, in
    // case an output is an input. A streamed output is no input, and a leap to the row's end would wait for memory.
    const bool ends_in_order = OP(STREAMS) && KGEN_COUNT(OUTPUTS) == 1 && streams;
    const results first = compute_at(run, held, 0);
    results last = first;
    if (!ends_in_order)
        last = compute_at(run, held, n - LANES);

    char *const lead = run[LEAD].data;
    const int64_t aligned = kgen_next_aligned(lead, LEAD_SIZE, n);
    kgen_lines streamed = {0};
    if (OP(STREAMS) && streams) {
        streamed = kgen_lines_within(lead + aligned * LEAD_SIZE, lead + (n - 1) * LEAD_SIZE);
        kgen_prefetch_ahead(lead, 0);
        kgen_prefetch_ahead(lead, (n - 1) * LEAD_SIZE);
    }

#define PREFETCH(name, k, ...) kgen_prefetch_ahead(kgen_at(run[k], i), AHEAD_OF_MAP);
    int64_t i = aligned;
#if OP(IS_COSTLY)
    // Results are stored a turn late. An array often lies just past another within a page, and the CPU
    // would then take the next load for a part of this store, and make it wait.
#define NOWHERE(...) (char *)&unused,
#define MOVE_ON(name, k, size, ...) places[k - LEAD] = run[k].data + i * size;
    results r = first;
    kgen_words unused;
    char *places[] = {OUTPUTS(NOWHERE)};
    for (; i < n - LANES; i += LANES) {
        ARRAYS(PREFETCH)
        const results next = compute_at(run, held, i);
        store_results(places, r, streamed);
        r = next;
        OUTPUTS(MOVE_ON)
    }
    store_results(places, r, streamed);
#else
#define PREFETCH_OUTPUT(name, k, size, ...)        \
    if (!(OP(STREAMS) && k == LEAD && streams)) \
        kgen_prefetch_ahead(run[k].data + i * size, AHEAD_OF_MAP);
    for (; i < n - LANES; i += LANES) {
        ARRAYS(PREFETCH)
        OUTPUTS(PREFETCH_OUTPUT)
        store_results((char *[]){OUTPUTS(TO)}, compute_at(run, held, i), streamed);
    }
#endif

    if (ends_in_order)
        last = compute_at(run, held, n - LANES);
#define STORE_ENDS(name, k, size, memory, lane)                      \
    if (OP(STREAMS) && k == LEAD && streams) {                       \
        const v##lane ends[] = {first.name, last.name};              \
        kgen_store_ends(lead, n, aligned, i, &ends[0], &ends[1]);    \
    } else {                                                         \
        store_##memory(run[k].data, first.name);                     \
        store_##memory(run[k].data + (n - LANES) * size, last.name); \
    }
    OUTPUTS(STORE_ENDS)
}

// A row of a few vectors has no time for aligning, and the next row is not worth asking for.
KGEN_INLINE void map_short_row(const kgen_run *run, const numbers *held, int64_t n)
{
    const results last = compute_at(run, held, n - LANES);
    for (int64_t i = 0; i < n - LANES; i += LANES)
        store_at(run, i, compute_at(run, held, i));
    store_at(run, n - LANES, last);
}

static void NAMED(broadcast)(const kgen_run *run, int64_t rows, int64_t n, bool streams)
{
    const kgen_run top[] = {OPERANDS(COPIED)};  // a store cannot change these
    kgen_words vectors[LEAD];
    const numbers held = load_numbers(top, vectors);
#if OP(LOOKS_UP)
#define RUN(name, k, ...) top[k],
    if (rows * n >= WORTH_A_TABLE && KGEN_FIRST(ARRAYS(RUN)).step) {
#define ENTRIES(name, k, ...) [k] = kgen_dense(entries, 1),
        char entries[256];
        kgen_every_byte(entries);
        const kgen_run table[] = {ARRAYS(ENTRIES) OUTPUTS(ENTRIES)};
        for (int i = 0; i < 256; i += LANES)
            store_at(table, i, compute_at(table, &held, i));
        kgen_look_up(entries, KGEN_FIRST(ARRAYS(RUN)), top[LEAD], rows, n);
        return;
    }
#endif
    if (!OP(IS_COSTLY) && n >= LANES && n <= FEW_VECTORS * LANES) {
        for (int64_t row = 0; row < rows; row++)
            map_short_row((kgen_run[]){ARRAYS(SPREAD) OUTPUTS(FROM_ROW)}, &held, n);
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        if (n < LANES) {
            NAMED(strided)((kgen_run[]){OPERANDS(FROM_ROW)}, n);
            continue;
        }
        const kgen_run runs[] = {ARRAYS(SPREAD) OUTPUTS(FROM_ROW)};
        if (OP(IS_COSTLY) || !OP(STREAMS))
            map_row(runs, &held, n, streams);
        else if (streams)  // apart, so that short rows don't pay for it
            map_row(runs, &held, n, true);
        else
            map_row(runs, &held, n, false);
    }
}
