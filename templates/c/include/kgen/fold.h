// What reduce and scan kernels share.
#pragma once

#include "kernel.h"
#include "op.h"
#include "transpose.h"

#define LANE_BITS __builtin_ctz(LANES)

// The number of a lane, or a mask, is an integer of the widest type.
#if KGEN_WIDEST == 1
#define KGEN_OF_LANE(name) name##i8
#elif KGEN_WIDEST == 2
#define KGEN_OF_LANE(name) name##i16
#elif KGEN_WIDEST == 4
#define KGEN_OF_LANE(name) name##i32
#else
#define KGEN_OF_LANE(name) name##i64
#endif
typedef KGEN_OF_LANE(v) vlane;
typedef __typeof__((vlane){0}[0]) lane;

KGEN_INLINE vlane lane_numbers(void) { return KGEN_OF_LANE(lanes_)(); }
KGEN_INLINE vlane splat_lane(lane number) { return KGEN_OF_LANE(splat_)(number); }

// An op's `index`: i in every lane, or i more than each of `lanes`.
#define POSITION(i) ((position)(i) - (positions){0})
#define POSITIONS(lanes, i) (KGEN_RESIZE(lanes, positions) + (position)(i))

// Lane numbers or a mask for a field of another size. It folds away where they are constants.
#define KGEN_RESIZE(lanes, type) __builtin_convertvector(lanes, type)

// Where the block that starts at i ends. What is left after it is nothing, or at least a vector.
KGEN_INLINE int64_t kgen_block_end(int64_t i, int64_t length)
{
    return length - i < (FOLD_BLOCK + 1) * LANES ? length : i + FOLD_BLOCK * LANES;
}

// Where the band that starts at i ends. A few rows left over join it.
KGEN_INLINE int64_t kgen_band_end(int64_t i, int64_t length)
{
    return length - i <= LONGEST_BAND ? length : i + FOLD_BAND;
}

// Whether a tile's rows are dense, and too long to be walked in order but too short to count as streams.
KGEN_INLINE bool kgen_has_middling_rows(const kgen_tile *t)
{
    const kgen_run lead = t->run[0];
    return t->slots > 2 * LANES && lead.row_step == t->slots * lead.step && lead.row_step <= 2048;
}

// Keeps the compiler from moving loads past each other. A prefetcher follows them best in order.
KGEN_INLINE void kgen_keep_order(void) { __asm__ volatile("" ::: "memory"); }

KGEN_INLINE char *kgen_cell(kgen_run run, int64_t row, int64_t column, int size)
{
    return run.data + row * run.row_step + column * size;
}

// Makes the n rows of a dense matrix the columns of a buffer, and fills up its last vectors.
KGEN_INLINE void kgen_pack_rows(kgen_run buffer, const char *matrix, int64_t n, int columns, int size)
{
    for (int c = 0; c < columns && n % LANES; c++)
        memset(kgen_cell(buffer, c, n - n % LANES, size), 0, LANES * size);
    kgen_transpose(buffer.data, buffer.row_step, matrix, columns * size, n, columns, size, true);
}

KGEN_INLINE void kgen_unpack_rows(char *matrix, kgen_run buffer, int64_t n, int columns, int size)
{
    kgen_transpose(matrix, columns * size, buffer.data, buffer.row_step, columns, n, size, false);
}
