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

typedef struct {
    kgen_run run[KGEN_COUNT(RUNS)];
    int64_t slots, length, index, count;
    known k;
    bool prefetches_along;
} tile;
