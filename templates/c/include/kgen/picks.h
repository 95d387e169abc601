// Picked rows lie anywhere, so the CPU has to be told of the coming ones.
#pragma once

#include "abi.h"
#include "isa.h"

KGEN_INLINE int64_t kgen_rows_ahead(int64_t row_bytes) { return 1 + AHEAD_OF_PICKS / (row_bytes + 64); }

// Asks for what will be needed some time after byte i of a row: in a long row itself, and then in the coming one.
KGEN_INLINE void kgen_ask_ahead(const char *row, const char *coming, int64_t i, int64_t bytes)
{
    const int64_t own = kgen_max(0, bytes - AHEAD_OF_PICKS);
    __builtin_prefetch(i < own ? row + AHEAD_OF_PICKS + i : coming + (i - own));
}

// Asks for the lines of the coming row that the loop above leaves out, since it stops early.
KGEN_INLINE void kgen_ask_for_end(const char *coming, int64_t bytes)
{
    const int64_t end = kgen_min(bytes, AHEAD_OF_PICKS);
    __builtin_prefetch(coming + end - 1);
    __builtin_prefetch(coming + kgen_max(0, end - 64));
}
