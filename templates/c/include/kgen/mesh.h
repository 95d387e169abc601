// What mesh kernels share.
#pragma once

#include "kernel.h"

// Indexed rows lie anywhere, so the CPU has to be told of the coming ones.
enum { KGEN_ROWS_AHEAD = 4, KGEN_BYTES_AHEAD = 1024 };

KGEN_INLINE void kgen_prefetch(const char *row, int64_t bytes)
{
    for (int64_t i = 0; i < kgen_min(bytes, KGEN_BYTES_AHEAD); i += 64)
        __builtin_prefetch(row + i);
}
