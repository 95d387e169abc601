// A costly function of one byte is worked out for all 256, and then looked up.
#pragma once

#include "map.h"

KGEN_INLINE void kgen_every_byte(char table[256])
{
    for (int byte = 0; byte < 256; byte++)
        table[byte] = (char)byte;
}

// Both runs are contiguous, and may be the same.
KGEN_INLINE void kgen_look_up(const char table[256], kgen_run from, kgen_run to, int64_t rows, int64_t n)
{
#if KGEN_AVX
    // A shuffle looks among 16 bytes, and gives 0 for a negative index. So each part holds how it differs from the
    // one before, and the parts up to an index's own add up to its entry. The table's halves go side by side.
    typedef int8_t bytes __attribute__((vector_size(KGEN_VECTOR_BYTES)));
    bytes parts[2][8];
    for (int k = 0; k < 16; k++) {
        int8_t part __attribute__((vector_size(16))), before __attribute__((vector_size(16))) = {0};
        memcpy(&part, table + 16 * k, 16);
        if (k % 8)
            memcpy(&before, table + 16 * (k - 1), 16);
        part ^= before;
        KGEN_UNROLL for (int at = 0; at < KGEN_VECTOR_BYTES; at += 16)
            memcpy((char *)&parts[k / 8][k % 8] + at, &part, 16);
    }
#endif
    for (int64_t row = 0; row < rows; row++) {
        const char *source = kgen_row(from, row);
        char *target = kgen_row(to, row);
        int64_t i = 0;
#if KGEN_AVX
        for (; i <= n - KGEN_VECTOR_BYTES; i += KGEN_VECTOR_BYTES) {
            bytes x, found, halves[2] = {{0}, {0}};
            memcpy(&x, source + i, sizeof x);
            bytes index = x & 127;
            KGEN_UNROLL for (int k = 0; k < 8; k++, index -= 16) {
                __asm__("" : "+v"(index));  // or each k gets a constant, and a register for that
                KGEN_UNROLL for (int half = 0; half < 2; half++) {
                    __asm__("vpshufb %2, %1, %0" : "=v"(found) : "v"(parts[half][k]), "v"(index));
                    halves[half] ^= found;
                }
            }
            found = halves[0] ^ ((halves[0] ^ halves[1]) & (x < 0));
            memcpy(target + i, &found, sizeof found);
        }
#endif
        for (; i < n; i++)
            target[i] = table[(uint8_t)source[i]];
    }
}
