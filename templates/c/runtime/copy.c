#include "copy.h"

#include "kgen/picks.h"

typedef struct {
    int64_t extent, to, from;  // steps in bytes
} leg;

static kgen_transposer *_Atomic transposers[8 + 1];

void kgen_set_transposer(int element_bytes, kgen_transposer *transposer) { transposers[element_bytes] = transposer; }
bool kgen_has_transposer(int element_bytes) { return transposers[element_bytes]; }

// memcpy, without a call for a short row.
KGEN_INLINE void copy_bytes(char *to, const char *from, int64_t n)
{
    if (n > 256) {
        memcpy(to, from, n);
    } else if (n >= 64) {
        for (int64_t i = 0; i < n - 32; i += 32)
            memcpy(to + i, from + i, 32);
        memcpy(to + n - 32, from + n - 32, 32);
    } else {
        KGEN_UNROLL for (int bit = 5; bit >= 0; bit--) {
            if (n >> bit) {
                memcpy(to, from, 1 << bit);
                memcpy(to + n - (1 << bit), from + n - (1 << bit), 1 << bit);
                break;
            }
        }
    }
}

// Repeats one element over at least a vector.
KGEN_INLINE void fill_bytes(char *to, const char *element, int size, int64_t n)
{
    typedef uint64_t words __attribute__((vector_size(KGEN_VECTOR_BYTES)));
    uint64_t word = 0;
    memcpy(&word, element, size);
    const words pattern = (words){0} + word * (UINT64_MAX / (UINT64_MAX >> (64 - 8 * size)));
    for (int64_t i = 0; i < n - KGEN_VECTOR_BYTES; i += KGEN_VECTOR_BYTES)
        memcpy(to + i, &pattern, KGEN_VECTOR_BYTES);
    memcpy(to + n - KGEN_VECTOR_BYTES, &pattern, KGEN_VECTOR_BYTES);
}

KGEN_INLINE void copy_elements(char *to, const char *from, leg outer, leg inner, int size)
{
    if (inner.to == size && !inner.from && inner.extent * size >= 2 * KGEN_VECTOR_BYTES) {
        for (int64_t i = 0; i < outer.extent; i++)
            fill_bytes(to + i * outer.to, from + i * outer.from, size, inner.extent * size);
        return;
    }
    kgen_transposer *transpose = transposers[size];
    if (transpose && inner.to == size && outer.from == size) {
        transpose(to, outer.to, from, inner.from, inner.extent, outer.extent);
        return;
    }
    if (inner.extent < 8 && outer.extent > inner.extent) {
        const leg longer = outer;
        outer = inner;
        inner = longer;
    }
    for (int64_t i = 0; i < outer.extent; i++, to += outer.to, from += outer.from)
        _Pragma("GCC unroll 2") for (int64_t j = 0; j < inner.extent; j++)
            memcpy(to + j * inner.to, from + j * inner.from, size);
}

static void copy_legs(char *to, const char *from, const leg *legs, int count, int size)
{
    const leg outer = legs[0], inner = legs[1];
    if (count > 2) {
        for (int64_t i = 0; i < outer.extent; i++)
            copy_legs(to + i * outer.to, from + i * outer.from, legs + 1, count - 1, size);
    } else if (inner.to == size && inner.from == size) {
        for (int64_t i = 0; i < outer.extent; i++)
            copy_bytes(to + i * outer.to, from + i * outer.from, inner.extent * size);
    } else if (size == 1) {
        copy_elements(to, from, outer, inner, 1);
    } else if (size == 2) {
        copy_elements(to, from, outer, inner, 2);
    } else if (size == 4) {
        copy_elements(to, from, outer, inner, 4);
    } else {
        copy_elements(to, from, outer, inner, 8);
    }
}

static void move_leg(leg *legs, int from, int to)
{
    const leg moved = legs[from];
    for (int i = from; i < to; i++)
        legs[i] = legs[i + 1];
    legs[to] = moved;
}

// The two innermost loops go to the side along which the target is contiguous, and to the one
// along which the source is or, failing that, to the longest.
static void copy_box(char *array, char *buffer, const kgen_box *box, int size, bool to_array)
{
    leg legs[KGEN_MAX_AXES + 4];
    int count = 0;
    for (int i = 0; i < box->ndim; i++) {
        const kgen_side side = box->side[i];
        const int64_t pitch = side.pitch * size;
        const leg next = {side.extent, to_array ? side.stride : pitch, to_array ? pitch : side.stride};
        leg *last = count ? &legs[count - 1] : NULL;
        if (last && last->to == next.to * next.extent && last->from == next.from * next.extent)
            *last = (leg){last->extent * next.extent, next.to, next.from};
        else if (next.extent > 1)
            legs[count++] = next;
    }
    for (; count < 2; count++) {
        legs[count] = (leg){1, 0, 0};
        move_leg(legs, 0, count);
    }
    for (int i = 0; i < count - 1; i++)
        if (legs[i].to == size)
            move_leg(legs, i, count - 1);
    int second = count - 2;
    for (int i = 0; i < count - 1 && legs[second].from != size; i++)
        if (legs[i].from == size || legs[i].extent > legs[second].extent)
            second = i;
    move_leg(legs, second, count - 2);
    copy_legs(to_array ? array : buffer, to_array ? buffer : array, legs, count, size);
}

// How many elements of the buffer the box reaches over, and whether the array is laid out alike.
static int64_t span(const kgen_box *box, int stored_size, bool *alike)
{
    int64_t reach = 1, count = 1;
    *alike = true;
    for (const kgen_side *side = box->side; side < box->side + box->ndim; side++) {
        reach += (side->extent - 1) * side->pitch;
        count *= side->extent;
        *alike &= side->extent == 1 || side->stride == side->pitch * stored_size;
    }
    *alike &= reach == count;
    return reach;
}

static void swap_bytes(char *data, int64_t n, int size)
{
    for (; n > 0; n--, data += size) {
        for (int low = 0, high = size - 1; low < high; low++, high--) {
            const char kept = data[low];
            data[low] = data[high];
            data[high] = kept;
        }
    }
}

static void convert(const kgen_map_kernel *kernel, char *to, char *from, int64_t n)
{
    const uint8_t *size = kernel->signature.itemsize;
    kernel->contiguous((kgen_run[]){{from, size[0], 0}, {to, size[1], 0}}, n);
}

void kgen_pack(char *buffer, char *array, const kgen_box *box, kgen_format format, int size, char *spare)
{
    const int stored = kgen_stored_size(format, size, false);
    bool alike;
    const int64_t n = span(box, stored, &alike);
    char *raw = !format.convert ? buffer : alike && !format.swapped ? array : spare;
    if (raw != array)
        copy_box(array, raw, box, stored, false);
    if (format.swapped)
        swap_bytes(raw, n, stored);
    if (format.convert)
        convert(format.convert, buffer, raw, n);
}

void kgen_unpack(char *array, char *buffer, const kgen_box *box, kgen_format format, int size, char *spare)
{
    const int stored = kgen_stored_size(format, size, true);
    bool alike;
    const int64_t n = span(box, stored, &alike);
    char *raw = !format.convert ? buffer : alike ? array : spare;
    if (format.convert)
        convert(format.convert, raw, buffer, n);
    if (format.swapped)
        swap_bytes(raw, n, stored);
    if (raw != array)
        copy_box(array, raw, box, stored, true);
}

void kgen_stream_rows(kgen_run to, const char *from, kgen_picks picks, int64_t bytes)
{
    const int64_t ahead = kgen_rows_ahead(bytes);
    for (int64_t r = 0; r < picks.count; r++) {
        const int64_t next = kgen_min(r + ahead, picks.count - 1);
        const char *source = from + picks.offset[r], *coming = from + picks.offset[next];
        char *row = kgen_row(to, r);

        // Only whole lines are streamed. The one that a row shares with the next is asked for early.
        const int64_t first = -(uintptr_t)row % 64, end = bytes - (bytes - first) % 64;
        if (end < bytes)
            kgen_prefetch_ahead(kgen_row(to, next), bytes - 1);
        copy_bytes(row, source, first);
        for (int64_t i = first; i < end; i += KGEN_VECTOR_BYTES) {
            kgen_ask_ahead(source, coming, i - first, bytes);
            kgen_stream_vector(row + i, source + i, KGEN_VECTOR_BYTES);
        }
        kgen_ask_for_end(coming, bytes);
        copy_bytes(row + end, source + end, bytes - end);
    }
    kgen_stream_fence();
}
