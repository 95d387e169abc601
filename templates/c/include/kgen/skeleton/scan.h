// The loops of a scan.
#pragma once

#define RUNS(X) INPUTS(X) OUTPUTS(X)
#define IS_PERIODIC (OP(COMMUTES) && !OP(REVERSES))

#include "fold/state.h"
#if OP(COMPENSATES)
#include "fold/sums.h"
#elif !OP(IS_SEQUENTIAL)
#include "fold/running.h"
#endif
#include "fold/tile.h"

enum { AHEAD = OP(REVERSES) ? -AHEAD_ALONG : AHEAD_ALONG };

KGEN_INLINE void write_at(tile t, int64_t row, int64_t column, positions index, state a)
{
#define STORE(name, k, size, memory, lane) store_##memory(kgen_cell(t.run[k], row, column, size), r.name);
    if (OP(COMPENSATES) && t.only_folds)
        return;
    const results r = write(a, INPUTS(LOAD) index, t.count);
    OUTPUTS(STORE)
}

// These two count in the order of the visit.
KGEN_INLINE void write_along(tile t, int64_t slot, int64_t i, state a)
{
    if (OP(REVERSES))
        i = t.length - LANES - i, a = permute(a, LANES - 1 - lane_numbers());
    prefetch_tile(t, slot, i, AHEAD);
    write_at(t, slot, i, POSITIONS(lane_numbers(), t.index + i), a);
}

KGEN_INLINE void write_across(tile t, int64_t slot, int64_t i, state a)
{
    if (OP(REVERSES))
        i = t.length - 1 - i;
    write_at(t, i, slot, POSITION(t.index + i), a);
}

#if OP(IS_SEQUENTIAL)
#include "fold/sequential.h"
#else
#if !OP(COMPENSATES)
#include "fold/rows.h"
#include "fold/columns.h"
#endif
#include "fold/scans.h"
#include "fold/scan_blocks.h"
#endif
#if IS_PERIODIC
#include "fold/periodic.h"
#endif
#include "fold/variants.h"
