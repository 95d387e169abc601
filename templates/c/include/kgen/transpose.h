// Transposes a matrix of elements of any size.
//
// Shuffles are cheap within the 16-byte parts of a vector, so each part transposes a square of its
// own. The squares lie one below the other in a tall matrix, and side by side in a wide one.
#pragma once

#include "interleave.h"

enum { KGEN_PARTS = KGEN_VECTOR_BYTES / 16 };

typedef char kgen_part __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint8_t kgen_parts __attribute__((vector_size(KGEN_VECTOR_BYTES)));

#if KGEN_AVX
#define KGEN_ZIP(name, type)                                                  \
    __asm__("vpunpckl" name " %2, %1, %0" : "=v"(zipped[0]) : "v"(a), "v"(b)); \
    __asm__("vpunpckh" name " %2, %1, %0" : "=v"(zipped[1]) : "v"(a), "v"(b))
#else
#define KGEN_ZIP(name, type)                                                           \
    typedef type elements __attribute__((vector_size(KGEN_VECTOR_BYTES)));             \
    const int side = 16 / sizeof(type);                                                \
    KGEN_UNROLL for (int half = 0; half < 2; half++) {                                 \
        elements mixed = {0};                                                          \
        KGEN_UNROLL for (int l = 0; l < KGEN_PARTS * side; l++)                        \
            mixed[l] = ((elements)(l % 2 ? b : a))[l - l % side + (half * side + l % side) / 2]; \
        zipped[half] = (kgen_parts)mixed;                                              \
    }
#endif

// Interleaves the elements of each part of a and b into zipped[0] and zipped[1].
KGEN_INLINE void kgen_zip(kgen_parts *zipped, kgen_parts a, kgen_parts b, int size)
{
    if (size == 1) {
        KGEN_ZIP("bw", uint8_t);
    } else if (size == 2) {
        KGEN_ZIP("wd", uint16_t);
    } else if (size == 4) {
        KGEN_ZIP("dq", uint32_t);
    } else {
        KGEN_ZIP("qdq", uint64_t);
    }
}

KGEN_INLINE void kgen_transpose_squares(kgen_parts *v, int size)
{
    const int side = 16 / size;
    kgen_parts zipped[16];
    KGEN_UNROLL for (int round = 0; round < __builtin_ctz(side); round++) {
        KGEN_UNROLL for (int i = 0; i < side / 2; i++)
            kgen_zip(&zipped[2 * i], v[i], v[i + side / 2], size);
        KGEN_UNROLL for (int i = 0; i < side; i++)
            v[i] = zipped[i];
    }
}

// A vector of parts that lie `step` bytes apart.
KGEN_INLINE kgen_parts kgen_load_parts(const char *from, int64_t step)
{
    kgen_parts v;
#if KGEN_AVX == 512
    __asm__("vmovdqu64 %1, %x0\n\tvinserti32x4 $1, %2, %t0, %t0\n\t"
            "vinserti32x4 $2, %3, %0, %0\n\tvinserti32x4 $3, %4, %0, %0"
            : "=" KGEN_RESIZED(v)
            : "m"(*(const kgen_part *)from), "m"(*(const kgen_part *)(from + step)),
              "m"(*(const kgen_part *)(from + 2 * step)), "m"(*(const kgen_part *)(from + 3 * step)));
#elif KGEN_AVX
    __asm__("vmovdqu %1, %x0\n\tvinserti128 $1, %2, %0, %0"
            : "=x"(v)
            : "m"(*(const kgen_part *)from), "m"(*(const kgen_part *)(from + step)));
#else
    KGEN_UNROLL for (int part = 0; part < KGEN_PARTS; part++)
        memcpy((char *)&v + 16 * part, from + part * step, 16);
#endif
    return v;
}

// Reads 16 bytes from each of a vector's worth of rows, and writes that many `columns`.
KGEN_INLINE void kgen_transpose_tall(char *to, int64_t to_step, const char *from, int64_t from_step, int columns,
                                     int size)
{
    const int side = 16 / size;
    kgen_parts v[16];
    KGEN_UNROLL for (int i = 0; i < side; i++)
        v[i] = kgen_load_parts(from + i * from_step, side * from_step);
    kgen_transpose_squares(v, size);
    KGEN_UNROLL for (int i = 0; i < side; i++)
        if (i < columns)
            memcpy(to + i * to_step, &v[i], sizeof v[i]);
}

// Reads a vector from each of so many `rows`, and writes 16 bytes for each column, in order.
KGEN_INLINE void kgen_transpose_wide(char *to, int64_t to_step, const char *from, int64_t from_step, int rows,
                                     int size)
{
    const int side = 16 / size;
    kgen_parts v[16];
    KGEN_UNROLL for (int i = 0; i < side; i++)
        memcpy(&v[i], from + (i < rows ? i : 0) * from_step, sizeof v[i]);
    kgen_transpose_squares(v, size);
    KGEN_UNROLL for (int part = 0; part < KGEN_PARTS; part++)
        KGEN_UNROLL for (int i = 0; i < side; i++, to += to_step)
            memcpy(to, (const char *)&v[i] + 16 * part, 16);
}

// to[c][r] = from[r][c], in the form that suits many rows if `tall`, and else many columns. Steps are
// the bytes between rows.
KGEN_INLINE void kgen_transpose(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t rows,
                                int64_t columns, int size, bool tall)
{
    const int side = 16 / size, lanes = KGEN_PARTS * side;
    const int64_t many = tall ? rows : columns, few = tall ? columns : rows;
    const int64_t to_many = tall ? size : to_step, from_many = tall ? from_step : size;
    const int64_t to_few = tall ? to_step : size, from_few = tall ? size : from_step;

    const bool is_dense = (tall ? from_step : to_step) == few * size;
    if (is_dense && kgen_try_interleaving(to, from, tall ? to_step : from_step, many, few, size, tall))
        return;

    // Runs shorter than a square can be overrun where the next ones follow at once, except at the end.
    int64_t end = few >= side ? many : is_dense ? many - (side - 1) / few : 0;
    if (end < lanes)
        end = 0;

    // The last block of each direction steps back to fit.
    const int width = few < side ? (int)few : side;
    for (int64_t next_m = 0; next_m < end; next_m += lanes) {
        const int64_t m = next_m < end - lanes ? next_m : end - lanes;
        for (int64_t i = 0; tall && is_dense && i < lanes * from_step; i += 64)
            kgen_prefetch_ahead(from + m * from_step + i, 4096);  // the loads jump about too much for the CPU to
        for (int64_t next_f = 0; next_f < few; next_f += side) {
            const int64_t f = next_f < few - width ? next_f : few - width;
            char *corner = to + m * to_many + f * to_few;
            if (tall)
                kgen_transpose_tall(corner, to_step, from + m * from_many + f * from_few, from_step, width, size);
            else
                kgen_transpose_wide(corner, to_step, from + m * from_many + f * from_few, from_step, width, size);
        }
    }
    for (int64_t m = end; m < many; m++)
        for (int64_t f = 0; f < few; f++)
            memcpy(to + m * to_many + f * to_few, from + m * from_many + f * from_few, size);
}

// The same, in whichever form suits.
KGEN_INLINE void kgen_transpose_any(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t rows,
                                    int64_t columns, int size)
{
    if (rows >= KGEN_VECTOR_BYTES / size)
        kgen_transpose(to, to_step, from, from_step, rows, columns, size, true);
    else
        kgen_transpose(to, to_step, from, from_step, rows, columns, size, false);
}
