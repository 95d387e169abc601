#include "indices.h"

#include "kgen/isa.h"

enum { WIDTH = KGEN_VECTOR_BYTES / 8 };

typedef int64_t some_indices __attribute__((vector_size(KGEN_VECTOR_BYTES), aligned(1), may_alias));
typedef uint64_t some_targets __attribute__((vector_size(KGEN_VECTOR_BYTES)));

KGEN_INLINE void widen(int64_t *to, const char *from, int64_t step, int64_t n, int size, bool is_signed)
{
    for (int64_t i = 0; i < n; i++) {
        union { uint8_t u8; uint16_t u16; uint32_t u32; uint64_t u64; } raw;
        memcpy(&raw, from + i * step, size);
        const uint64_t bits = size == 1 ? raw.u8 : size == 2 ? raw.u16 : size == 4 ? raw.u32 : raw.u64;
        const uint64_t sign = (uint64_t)is_signed << (8 * size - 1);
        to[i] = !is_signed && bits > INT64_MAX ? INT64_MAX : (int64_t)((bits ^ sign) - sign);
    }
}

// The indices as int64, in whole vectors: in place if they are that already, and else in `buffer`.
static const some_indices *read_block(int64_t *buffer, const kgen_index *index, int64_t batch, int64_t first, int64_t n)
{
    const char *from = index->data + batch * index->batch_step + first * index->step;
    if (index->itemsize == 8 && index->is_signed && index->step == 8 && n % WIDTH == 0)
        return (const some_indices *)from;
    *(some_indices *)&buffer[(n - 1) / WIDTH * WIDTH] = (some_indices){0};
    switch (index->itemsize) {
    case 1: widen(buffer, from, index->step, n, 1, index->is_signed); break;
    case 2: widen(buffer, from, index->step, n, 2, index->is_signed); break;
    case 4: widen(buffer, from, index->step, n, 4, index->is_signed); break;
    default: widen(buffer, from, index->step, n, 8, index->is_signed);
    }
    return (const some_indices *)buffer;
}

// Negative indices count from the end.
KGEN_INLINE some_targets wrapped(some_indices index, int64_t extent)
{
    return (some_targets)(index + ((index < 0) & extent));
}

bool kgen_indices_in_range(const kgen_index *index, int64_t batches, int64_t length, int64_t extent)
{
    int64_t buffer[KGEN_INDEX_BLOCK];
    some_indices outside = {0};
    for (int64_t batch = 0; batch < (index->batch_step ? batches : 1); batch++) {
        for (int64_t first = 0; first < length; first += KGEN_INDEX_BLOCK) {
            const int64_t n = kgen_min(length - first, KGEN_INDEX_BLOCK);
            const some_indices *block = read_block(buffer, index, batch, first, n);
            for (int64_t v = 0; v * WIDTH < n; v++)
                outside |= wrapped(block[v], extent) >= (uint64_t)extent;
        }
    }
    return !memcmp(&outside, &(some_indices){0}, sizeof outside);
}

void kgen_read_targets(int64_t *targets, const kgen_index *index, int64_t batch, int64_t first, int64_t n,
                       int64_t extent, int64_t scale)
{
    const some_indices *block = read_block(targets, index, batch, first, n);
    for (int64_t v = 0; v * WIDTH < n; v++) {
        const some_targets target = wrapped(block[v], extent);
        ((some_indices *)targets)[v] = ((some_indices)target & (target < (uint64_t)extent)) * scale;
    }
}
