// What mesh kernels share.
#pragma once

#include "kernel.h"

// Picked rows lie anywhere, so the CPU has to be told of the coming ones: about so many bytes of them.
enum { KGEN_BYTES_AHEAD = 2048 };

enum { KGEN_FEW_PICKS = 8 };  // fewer are too few for a loop, and are held in registers

KGEN_INLINE int64_t kgen_rows_ahead(int64_t row_bytes) { return 1 + KGEN_BYTES_AHEAD / (row_bytes + 64); }

KGEN_INLINE char *kgen_picked_row(kgen_run value, kgen_picks picks, int64_t r)
{
    return kgen_row(value, picks.row ? picks.row[r] : r);
}

KGEN_INLINE void kgen_prefetch(const char *row, int64_t bytes)
{
    for (int64_t i = 0; i < kgen_min(bytes, KGEN_BYTES_AHEAD); i += 64)
        __builtin_prefetch(row + i);
}
