// The loops of a reduction.
#pragma once

#define RUNS(X) INPUTS(X)
#define IS_PERIODIC OP(COMMUTES)

#include "fold/state.h"
#include "fold/tile.h"

#define GIVEN_DATA(name, k, ...) given->run[k].data,

KGEN_INLINE void store_results(results r, char *const *out, int64_t i)
{
#define STORE(name, k, size, memory, lane) store_##memory(out[k - KGEN_COUNT(INPUTS)] + i * size, r.name);
    OUTPUTS(STORE)
}

KGEN_INLINE void write_total(total a, int64_t count, char *const *out, int64_t i)
{
#if OP(HALVES) && OP(WIDENS)
    store_results(write(a.low, count), out, i);
    store_results(write(a.high, count), out, i + LANES / 2);
#else
    store_results(write(a, count), out, i);
#if OP(HALVES)
    store_results(write(permute(a, lane_numbers() | LANES / 2), count), out, i + LANES / 2);
#endif
#endif
}

static void NAMED(finish)(const void *states, int64_t vectors, int64_t count, char *const *out)
{
    for (int64_t v = 0; v < vectors; v++)
        write_total(((const total *)states)[v], count, out, v * LANES);
}

#if OP(IS_SEQUENTIAL)
#include "fold/sequential.h"
#else
#include "fold/rows.h"
#include "fold/columns.h"
#include "fold/reduce_blocks.h"
#endif
#if IS_PERIODIC
#include "fold/periodic.h"
#endif
#include "fold/variants.h"
