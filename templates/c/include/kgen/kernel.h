// What all kernels need, but for the functions under math/. Define KGEN_WIDEST first.
#pragma once

#include "abi.h"
#include "half.h"
#include "integer.h"

// A spec need not use all that it is given.
#pragma GCC diagnostic ignored "-Wunused-parameter"

KGEN_INLINE int64_t kgen_whole_vectors(int64_t n) { return (n + LANES - 1) / LANES * LANES; }

// The first element after element 0 where a vector is aligned, if elements are.
KGEN_INLINE int64_t kgen_next_aligned(const char *data, size_t size)
{
    return LANES - (int64_t)((uintptr_t)data / size % LANES);
}
