// What all kernels need, but for the functions under math/. Define KGEN_WIDEST first.
#pragma once

#include "abi.h"
#include "half.h"
#include "integer.h"

// A spec need not use all that it is given.
#pragma GCC diagnostic ignored "-Wunused-parameter"

KGEN_INLINE int64_t kgen_whole_vectors(int64_t n) { return (n + LANES - 1) / LANES * LANES; }

// The first element after element 0 where a vector is aligned, if elements are. A row of few
// vectors is left unaligned: a count of them that varies from row to row costs more than split stores.
KGEN_INLINE int64_t kgen_next_aligned(const char *data, size_t size, int64_t n)
{
    return n < 8 * LANES ? LANES : LANES - (int64_t)((uintptr_t)data / size % LANES);
}
