// What map kernels share.
#pragma once

#include "kernel.h"
#include "op.h"

KGEN_INLINE kgen_run kgen_dense(char *data, int size) { return (kgen_run){data, size, 0}; }
KGEN_INLINE kgen_run kgen_from_row(kgen_run run, int64_t row) { return (kgen_run){kgen_row(run, row), run.step, 0}; }
KGEN_INLINE const void *kgen_at(kgen_run run, int64_t i) { return run.data + i * run.step; }

// Copies n elements of a run, from `first` on, to a buffer, and fills up its last vector.
KGEN_INLINE void kgen_gather(char *buffer, kgen_run run, int64_t first, int64_t n, size_t size)
{
    memset(buffer + (kgen_whole_vectors(n) - LANES) * size, 0, LANES * size);
    for (int64_t i = 0; i < n; i++)
        memcpy(buffer + i * size, kgen_at(run, first + i), size);
}

KGEN_INLINE void kgen_scatter(kgen_run run, int64_t first, const char *buffer, int64_t n, size_t size)
{
    for (int64_t i = 0; i < n; i++)
        memcpy(run.data + (first + i) * run.step, buffer + i * size, size);
}

// The cache lines that are streamed. One that is also stored to in the usual way would go to memory and back.
typedef struct { uintptr_t start, bytes; } kgen_lines;

KGEN_INLINE kgen_lines kgen_lines_within(const char *from, const char *to)
{
    const uintptr_t start = ((uintptr_t)from + 63) & -64, end = (uintptr_t)to & -64;
    return (kgen_lines){start, end > start ? end - start : 0};
}

// Stores a whole vector, whose address must be a multiple of its size if it is among the lines.
KGEN_INLINE void kgen_store_or_stream(char *to, const void *vector, kgen_lines streamed)
{
    if ((uintptr_t)to - streamed.start < streamed.bytes)
        kgen_stream_vector(to, vector, KGEN_VECTOR_BYTES);
    else
        memcpy(to, vector, KGEN_VECTOR_BYTES);
}

// Stores the ends of a streamed row of n elements: those before `from`, and those from `to` on. Whole
// vectors would fetch the streamed lines back.
KGEN_RARE void kgen_store_ends(char *row, int64_t n, int64_t from, int64_t to, const void *first, const void *last)
{
    memcpy(row, first, from * KGEN_WIDEST);
    memcpy(row + to * KGEN_WIDEST, (const char *)last + (to - (n - LANES)) * KGEN_WIDEST, (n - to) * KGEN_WIDEST);
}

typedef uint64_t kgen_words __attribute__((vector_size(KGEN_VECTOR_BYTES)));

// Lets one loop read a contiguous run or a scalar, by repeating the scalar in `vector`.
KGEN_INLINE kgen_run kgen_spread(kgen_run run, kgen_words *vector, size_t size)
{
    if (run.step == 0) {
        uint64_t element = 0;
        memcpy(&element, run.data, size);
        *vector = element * (UINT64_MAX / (UINT64_MAX >> (64 - 8 * size))) - (kgen_words){0};
        run.data = (char *)vector;
    }
    return run;
}

// A vector of an operand that is one number.
KGEN_INLINE const void *kgen_number(kgen_run run, kgen_words *vector, size_t size)
{
    return kgen_spread((kgen_run){run.data, 0, 0}, vector, size).data;
}

KGEN_INLINE void kgen_short_rows(kgen_map_fn *strided, const kgen_run *top, int operands, int64_t rows, int64_t n)
{
    kgen_run run[KGEN_MAX_OPERANDS];
    for (int64_t row = 0; row < rows; row++) {
        for (int k = 0; k < operands; k++)
            run[k] = kgen_from_row(top[k], row);
        strided(run, n);
    }
}
