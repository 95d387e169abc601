// A row kernel's tile. Its runs are the operands, and then KEPT(X), which hold values from one pass for another.
#pragma once

#include "names.h"

#define RUNS(X) INPUTS(X) OUTPUTS(X) KEPT(X)
#define IS_ALONG(k) (!(PER_SLOT >> (k) & 1))

#undef PASS_TRAITS

#if TRAITS & HAS_POSITIONS
typedef int64_t position;
#else
typedef lane position;
#endif
typedef position positions __attribute__((vector_size(LANES * sizeof(position))));

enum { FIRST_KEPT = KGEN_COUNT(INPUTS) + KGEN_COUNT(OUTPUTS), KEPT_COUNT = KGEN_COUNT(KEPT) };

typedef struct {
    kgen_run run[KGEN_COUNT(RUNS)];
    int64_t slots, length, index, count;
    known k;
    bool prefetches_along;
#if TRAITS & PIPELINES
    bool pipelines;  // a row is written during the next one's last pass
    known before;    // the row before's, and what it kept
    char *kept_before[KEPT_COUNT + 1];
#endif
} tile;

KGEN_INLINE void prefetch_next_row(tile t, int64_t slot, int64_t i)
{
#define PREFETCH_INPUT(name, k, size, ...) \
    if (IS_ALONG(k))                       \
        kgen_prefetch_ahead(kgen_cell(t.run[k], slot, i, size), t.run[k].row_step);
    INPUTS(PREFETCH_INPUT)
}
