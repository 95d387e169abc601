// A map's variant for interleaved channels. The inputs with a bit in INTERLEAVED have a step of SPACING elements.
#pragma once

#include "../transpose.h"

// Each 16 bytes of the result come out of a `span`, with a shuffle for each 16 bytes of that. The last load steps back,
// so that it ends with the last element.
#define SHUFFLED(type, load)                                                    \
    type all = {0}, found, picks = {0};                                         \
    KGEN_UNROLL for (int start = 0; start < span; start += 16) {                \
        const int at = start < span - 16 ? start : span - 16;                   \
        KGEN_UNROLL for (int b = 0; b < (int)sizeof picks; b++) {               \
            const int place = b % 16 / size * size * SPACING + b % size;        \
            picks[b] = place >= start && place < at + 16 ? place - at : 0x80;   \
        }                                                                       \
        __asm__("vpshufb %2, %1, %0" : "=v"(found) : "v"(load), "v"(picks));    \
        all |= found;                                                           \
    }                                                                           \
    return memcpy(to, &all, bytes)

#if KGEN_AVX == 2
// For elements of 4 or 8 bytes. The second load starts one early, so what it brings falls into the gaps of the first.
KGEN_INLINE const void *take_every_other(void *to, const char *from, int size)
{
    typedef int32_t words __attribute__((vector_size(32), aligned(1), may_alias));
    words both = *(const words *)from;
    const words second = *(const words *)(from + 32 - size);
    if (size == 4)
        __asm__("vblendps $0xaa, %1, %0, %0\n\tvpermps %0, %2, %0"
                : "+&x"(both) : KGEN_SOURCE(second), "x"((words){0, 2, 4, 6, 1, 3, 5, 7}));
    else
        __asm__("vblendpd $0xa, %1, %0, %0\n\tvpermpd $0xd8, %0, %0" : "+x"(both) : KGEN_SOURCE(second));
    return memcpy(to, &both, sizeof both);
}
#endif

// Puts a vector of such elements side by side in `to`.
KGEN_INLINE const void *deinterleave(void *to, const char *from, int size)
{
    const int bytes = LANES * size;
    kgen_prefetch_ahead(from, AHEAD_OF_MAP);
#if KGEN_AVX == 2
    if (SPACING == 2 && size >= 4 && bytes == KGEN_VECTOR_BYTES)
        return take_every_other(to, from, size);
#endif
#if KGEN_AVX
    typedef uint8_t part __attribute__((vector_size(16), aligned(1), may_alias));
    const int span = ((bytes < 16 ? bytes : 16) - size) * SPACING + size;
    if (bytes == KGEN_VECTOR_BYTES) {
        SHUFFLED(kgen_parts, kgen_load_parts(from + at, 16 * SPACING));
    } else if (bytes <= 16 && span >= 16) {
        SHUFFLED(part, *(const part *)(from + at));
    }
#endif
    KGEN_UNROLL for (int b = 0; b < bytes; b += size)
        memcpy((char *)to + b, from + b * SPACING, size);
    return to;
}

KGEN_INLINE results compute_interleaved(const kgen_run *run, const numbers *held, int64_t i)
{
#define LOAD_ANY(name, k, size, memory, lane)                                                               \
    , load_##memory(INTERLEAVED >> k & 1 ? deinterleave(&taken[k], run[k].data + i * SPACING * size, size) \
                                         : kgen_at(run[k], i))
    kgen_words taken[LEAD];
    return compute(KGEN_ARGUMENTS(ARRAYS(LOAD_ANY) NUMBERS(NUMBER)));
}

static void NAMED(interleaved)(const kgen_run *run, int64_t rows, int64_t n)
{
    const kgen_run top[] = {OPERANDS(COPIED)};
    kgen_words vectors[LEAD];
    const numbers held = load_numbers(top, vectors);
    for (int64_t row = 0; row < rows; row++) {
        const kgen_run runs[] = {ARRAYS(SPREAD) OUTPUTS(FROM_ROW)};
        const results last = compute_interleaved(runs, &held, n - LANES);  // first, in case an output is an input
        for (int64_t i = 0; i < n - LANES; i += LANES)
            store_at(runs, i, compute_interleaved(runs, &held, i));
        store_at(runs, n - LANES, last);
    }
}
