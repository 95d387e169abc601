// What reduce and scan kernels share.
#pragma once

#include "kernel.h"
#include "transpose.h"

// How much is summed in the working type before it joins a total: blocks are vectors along a row,
// and bands are rows of a tile. Their lengths keep a float32 sum's error under 1e-6 of its terms.
enum { KGEN_FOLD_BLOCK = 32, KGEN_FOLD_BAND = 8, KGEN_SCAN_BLOCK = 8, KGEN_SCAN_BAND = 4 };
enum { KGEN_CHAINED_BLOCK = 6, KGEN_SOLE_BLOCK = 8 };  // in eights of vectors; a row's only block is rounded less often
enum { KGEN_LONGEST_BAND = KGEN_FOLD_BAND * 3 / 2 };

enum { KGEN_SHORT_ROW = 8 };          // vectors of a row that is folded beside three others
enum { KGEN_BAND_BYTES = 16 << 10 };  // of the states of a band that is walked a row at a time
enum { KGEN_STRIP = 16 };             // vectors of columns that a row kernel takes through its passes together
enum { KGEN_LONGEST_PIPELINED = 128 };  // vectors of a row: the first cache level then holds its neighbours too

// A memory-bound reduction reads so many streams at once, out of a batch of rows, if they are so many bytes apart.
enum { KGEN_STREAMS = 4, KGEN_BATCH = 256, KGEN_STREAM_GAP = 64 << 10 };

// How many bytes early a row is asked for. Going across pays only for rows of so many vectors.
enum { KGEN_AHEAD_ALONG = 2048, KGEN_AHEAD_ACROSS = 256, KGEN_AHEAD_IN_ORDER = 8192, KGEN_WIDE_ROW = 16 };

#define LANE_BITS __builtin_ctz(LANES)

// Lane numbers or a mask for a field of another size. It folds away where they are constants.
#define KGEN_RESIZE(lanes, type) __builtin_convertvector(lanes, type)

// How many rows of `columns` elements a fixed variant transposes at a time.
#define KGEN_PIECE_LENGTH(columns) (((columns) < 32 ? 32 / (columns) : 1) * 64)

// Where the block that starts at i ends. What is left after it is nothing, or at least a vector.
KGEN_INLINE int64_t kgen_block_end(int64_t i, int64_t length)
{
    return length - i < (KGEN_FOLD_BLOCK + 1) * LANES ? length : i + KGEN_FOLD_BLOCK * LANES;
}

// Where the band that starts at i ends. A few rows left over join it.
KGEN_INLINE int64_t kgen_band_end(int64_t i, int64_t length)
{
    return length - i <= KGEN_LONGEST_BAND ? length : i + KGEN_FOLD_BAND;
}

// Whether a tile's rows are dense, and too long to be walked in order but too short to count as streams.
KGEN_INLINE bool kgen_has_middling_rows(const kgen_tile *t)
{
    const kgen_run lead = t->run[0];
    return t->slots > 2 * LANES && lead.row_step == t->slots * lead.step && lead.row_step <= 2048;
}

// For loops that pause between loads, as to write a row or to branch on a block. Then no CPU keeps up with memory.
KGEN_INLINE bool kgen_is_worth_prefetching(const kgen_tile *t)
{
    return !kgen_prefetcher_keeps_up() || (t->outgrows_cache && t->length >= KGEN_WIDE_ROW * LANES);
}

// Keeps the compiler from moving loads past each other. A prefetcher follows them best in order.
KGEN_INLINE void kgen_keep_order(void) { __asm__ volatile("" ::: "memory"); }

KGEN_INLINE char *kgen_cell(kgen_run run, int64_t row, int64_t column, int size)
{
    return run.data + row * run.row_step + column * size;
}

KGEN_INLINE void kgen_swap(char **a, char **b)
{
    char *first = *a;
    *a = *b;
    *b = first;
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
