// What mesh kernels share.
#pragma once

#include "kernel.h"
#include "picks.h"

enum { KGEN_FEW_PICKS = 8 };  // fewer are too few for a loop, and are held in registers

KGEN_INLINE char *kgen_picked_row(kgen_run value, kgen_picks picks, int64_t r)
{
    return kgen_row(value, picks.row ? picks.row[r] : r);
}
