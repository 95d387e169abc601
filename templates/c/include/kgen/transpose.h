// Transposes a matrix of elements of any size, a 16-byte square at a time.
#pragma once

#include "isa.h"

typedef uint8_t kgen_u8x16 __attribute__((vector_size(16)));
typedef uint16_t kgen_u16x8 __attribute__((vector_size(16)));
typedef uint32_t kgen_u32x4 __attribute__((vector_size(16)));
typedef uint64_t kgen_u64x2 __attribute__((vector_size(16)));

#ifdef __clang__
#define KGEN_MIX(type, a, b, ...) (kgen_u8x16)__builtin_shufflevector((type)a, (type)b, __VA_ARGS__)
#else
#define KGEN_MIX(type, a, b, ...) (kgen_u8x16)__builtin_shuffle((type)a, (type)b, (type){__VA_ARGS__})
#endif

// Interleaves the elements of a and b into zipped[0] and zipped[1].
KGEN_INLINE void kgen_zip(kgen_u8x16 *zipped, kgen_u8x16 a, kgen_u8x16 b, int size)
{
    if (size == 1) {
        zipped[0] = KGEN_MIX(kgen_u8x16, a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
        zipped[1] = KGEN_MIX(kgen_u8x16, a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    } else if (size == 2) {
        zipped[0] = KGEN_MIX(kgen_u16x8, a, b, 0, 8, 1, 9, 2, 10, 3, 11);
        zipped[1] = KGEN_MIX(kgen_u16x8, a, b, 4, 12, 5, 13, 6, 14, 7, 15);
    } else if (size == 4) {
        zipped[0] = KGEN_MIX(kgen_u32x4, a, b, 0, 4, 1, 5);
        zipped[1] = KGEN_MIX(kgen_u32x4, a, b, 2, 6, 3, 7);
    } else {
        zipped[0] = KGEN_MIX(kgen_u64x2, a, b, 0, 2);
        zipped[1] = KGEN_MIX(kgen_u64x2, a, b, 1, 3);
    }
}

// Loads 16 bytes from each of `rows` rows, and stores 16 bytes for each of `columns` columns.
KGEN_INLINE void kgen_transpose_square(char *to, int64_t to_step, const char *from, int64_t from_step,
                                       int rows, int columns, int size)
{
    const int side = 16 / size;
    kgen_u8x16 v[16], zipped[16];
    KGEN_UNROLL for (int i = 0; i < side; i++)
        memcpy(&v[i], from + (i < rows ? i : 0) * from_step, 16);
    KGEN_UNROLL for (int round = 1; round < side; round *= 2) {
        KGEN_UNROLL for (int i = 0; i < side / 2; i++)
            kgen_zip(&zipped[2 * i], v[i], v[i + side / 2], size);
        KGEN_UNROLL for (int i = 0; i < side; i++)
            v[i] = zipped[i];
    }
    KGEN_UNROLL for (int i = 0; i < side; i++)
        if (i < columns)
            memcpy(to + i * to_step, &v[i], 16);
}

// to[c][r] = from[r][c]. Steps are the bytes between rows.
KGEN_INLINE void kgen_transpose(char *to, int64_t to_step, const char *from, int64_t from_step,
                                int64_t rows, int64_t columns, int size)
{
    const int side = 16 / size;
    // Rows shorter than a square can be overrun where the next ones follow at once, except at the end.
    int64_t r_end = rows, c_end = columns;
    if (columns < side)
        r_end = from_step == columns * size ? rows - (side - 1) / columns : 0;
    if (rows < side)
        c_end = to_step == rows * size ? columns - (side - 1) / rows : 0;
    if ((r_end < side && columns < side) || (c_end < side && rows < side))
        r_end = c_end = 0;

    // The last square of each direction steps back to fit.
    const int height = r_end < side ? (int)r_end : side, width = c_end < side ? (int)c_end : side;
    for (int64_t next_r = 0; next_r < r_end; next_r += side) {
        const int64_t r = next_r < r_end - height ? next_r : r_end - height;
        for (int64_t next_c = 0; next_c < c_end; next_c += side) {
            const int64_t c = next_c < c_end - width ? next_c : c_end - width;
            kgen_transpose_square(to + c * to_step + r * size, to_step, from + r * from_step + c * size,
                                  from_step, height, width, size);
        }
    }
    for (int64_t r = c_end < columns ? 0 : r_end; r < rows; r++)
        for (int64_t c = r < r_end ? c_end : 0; c < columns; c++)
            memcpy(to + c * to_step + r * size, from + r * from_step + c * size, size);
}
