// What mesh kernels share.
#pragma once

#include "kernel.h"
#include "op.h"
#include "picks.h"

KGEN_INLINE char *kgen_picked_row(kgen_run value, kgen_picks picks, int64_t r)
{
    return kgen_row(value, picks.row ? picks.row[r] : r);
}
