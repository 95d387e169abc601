// Transposes dense matrices of very few columns, such as points or pixels, in whole vectors.
#pragma once

#include "isa.h"

#if KGEN_AVX == 512
// Each result starts as the first source, and a two-source shuffle takes in each of the others.
#define KGEN_INTERLEAVE(name, type)                                                                            \
    typedef type elements __attribute__((vector_size(64)));                                                    \
    const type lanes = 64 / sizeof(type), count = (type)n;                                                     \
    elements own = {0};                                                                                        \
    KGEN_UNROLL for (type l = 0; l < lanes; l++)                                                               \
        own[l] = l;                                                                                            \
    KGEN_UNROLL for (type j = 0; j < count; j++) {                                                             \
        const elements place = splits ? own * count + j : own + (type)(j * lanes); /* in the matrix */         \
        const elements source = splits ? place / lanes : place % count;                                        \
        const elements lane = splits ? place % lanes : place / count;                                          \
        elements result, other;                                                                                \
        memcpy(&result, from, 64);                                                                             \
        KGEN_UNROLL for (type i = 1; i < count; i++) {                                                         \
            const elements picks = ((lane + lanes) & (source == i)) | ((i == 1 ? lane : own) & (source != i)); \
            memcpy(&other, from + i * from_step, 64);                                                          \
            __asm__("vpermt2" name " %2, %1, %0" : "+v"(result) : "v"(picks), "v"(other));                     \
        }                                                                                                      \
        memcpy(to + j * to_step, &result, 64);                                                                 \
    }

// Reads n vectors and writes n. If it `splits`, those read are rows of the matrix, and else those written.
KGEN_INLINE void kgen_interleave(char *restrict to, int64_t to_step, const char *restrict from, int64_t from_step,
                                 int n, int size, bool splits)
{
    if (size == 2) {
        KGEN_INTERLEAVE("w", int16_t)
    } else if (size == 4) {
        KGEN_INTERLEAVE("d", int32_t)
    } else {
        KGEN_INTERLEAVE("q", int64_t)
    }
}

KGEN_INLINE bool kgen_interleave_all(char *to, const char *from, int64_t step, int64_t many, int n, int size,
                                     bool splits)
{
    const int64_t lanes = 64 / size;
    for (int64_t next = 0; next < many; next += lanes) {
        const int64_t at = (next < many - lanes ? next : many - lanes) * size;
        KGEN_UNROLL for (int i = 0; i < n; i++)
            kgen_prefetch_ahead((splits ? from : to) + at * n + 64 * i, 4096);
        if (splits)
            kgen_interleave(to + at, step, from + at * n, 64, n, size, true);
        else
            kgen_interleave(to + at * n, 64, from + at, step, n, size, false);
    }
    return true;
}
#endif

// Splits a dense matrix of `many` rows into its `few` columns, which lie `step` bytes apart, or joins
// those into it. Returns false where that has no shortcut: n columns take n (n - 1) shuffles.
KGEN_INLINE bool kgen_try_interleaving(char *to, const char *from, int64_t step, int64_t many, int64_t few, int size,
                                       bool splits)
{
#if KGEN_AVX == 512
    switch (size > 1 && many * size >= 64 ? few : 0) {
    case 2: return kgen_interleave_all(to, from, step, many, 2, size, splits);
    case 3: return kgen_interleave_all(to, from, step, many, 3, size, splits);
    case 4: return kgen_interleave_all(to, from, step, many, 4, size, splits);
    case 5: return kgen_interleave_all(to, from, step, many, 5, size, splits);
    }
#else
    (void)to, (void)from, (void)step, (void)many, (void)few, (void)size, (void)splits;
#endif
    return false;
}
