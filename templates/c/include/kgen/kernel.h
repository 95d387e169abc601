// What all kernels need, but for the functions under math/. Define KGEN_WIDEST first.
#pragma once

#include "abi.h"
#include "half.h"
#include "integer.h"

// A spec need not use all that it is given.
#pragma GCC diagnostic ignored "-Wunused-parameter"

KGEN_INLINE int64_t kgen_whole_vectors(int64_t n) { return (n + LANES - 1) / LANES * LANES; }
