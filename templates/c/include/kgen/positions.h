// Vectors of positions and counts. A kernel whose lanes are too narrow for them uses none, and gets stand-ins.
#pragma once

#include "kernel.h"

#if KGEN_WIDEST == 8
typedef vi64 positions;
KGEN_INLINE positions load_positions(const int64_t *from) { return load_i64(from); }
KGEN_INLINE positions splat_positions(int64_t number) { return splat_i64(number); }
KGEN_INLINE positions lane_positions(void) { return lanes_i64(); }
#else
typedef int64_t positions;
KGEN_INLINE positions load_positions(const int64_t *from) { return 0; }
KGEN_INLINE positions splat_positions(int64_t number) { return 0; }
KGEN_INLINE positions lane_positions(void) { return 0; }
#endif
