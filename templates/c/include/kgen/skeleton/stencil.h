// The loops of a map over sections. Most of its operands are the same few rows, so it neither prefetches nor streams.
#pragma once

#include "pointwise.h"

// Computes a row of at least LANES elements. The first and the last vector overlap their neighbours, so that the
// others are aligned. Each is stored after the next has been read, in case an output is an input.
KGEN_INLINE void map_row(const kgen_run *run, const numbers *held, int64_t n)
{
    results r = compute_at(run, held, 0);
    int64_t i = 0, next = kgen_next_aligned(run[LEAD].data, LEAD_SIZE, n);
    for (; next < n - LANES; i = next, next += LANES) {
        const results coming = compute_at(run, held, next);
        store_at(run, i, r);
        r = coming;
    }
    const results last = compute_at(run, held, n - LANES);
    store_at(run, i, r);
    store_at(run, n - LANES, last);
}

static void NAMED(broadcast)(const kgen_run *run, int64_t rows, int64_t n, bool streams)
{
#define MOVES(name, k, ...) &&top[k].step
#define DENSE(name, k, size, ...) [k] = kgen_dense(kgen_row(top[k], row), size),
    const kgen_run top[] = {OPERANDS(COPIED)};  // a store cannot change these
    kgen_words vectors[LEAD];
    const numbers held = load_numbers(top, vectors);
    if (n < LANES)
        kgen_short_rows(NAMED(strided), top, OPERAND_COUNT, rows, n);
    else if (true ARRAYS(MOVES))
        for (int64_t row = 0; row < rows; row++)
            map_row((kgen_run[]){ARRAYS(DENSE) OUTPUTS(DENSE)}, &held, n);
    else
        for (int64_t row = 0; row < rows; row++)
            map_row((kgen_run[]){ARRAYS(SPREAD) OUTPUTS(FROM_ROW)}, &held, n);
}
