// Moves a box of elements between an array, in any layout and format, and a kernel's buffer.
#pragma once

#include "runtime.h"

typedef struct {
    int64_t extent;
    int64_t stride;  // in the array, in bytes
    int64_t pitch;   // in the buffer, in elements
} kgen_side;

typedef struct {
    int ndim;
    kgen_side side[KGEN_MAX_AXES + 2];
} kgen_box;

// `size` is that of the kernel's elements. `spare` has room for the box at 8 bytes an element.
void kgen_pack(char *buffer, char *array, const kgen_box *box, kgen_format format, int size, char *spare);
// This one may change the buffer.
void kgen_unpack(char *array, char *buffer, const kgen_box *box, kgen_format format, int size, char *spare);

bool kgen_has_transposer(int element_bytes);

static inline bool kgen_is_plain(kgen_format format) { return !format.convert && !format.swapped; }

// The size of an array's own elements.
static inline int kgen_stored_size(kgen_format format, int size, bool is_output)
{
    return format.convert ? format.convert->signature.itemsize[is_output] : size;
}

static inline int64_t kgen_ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }
static inline int64_t kgen_round_up(int64_t a, int64_t b) { return kgen_ceil_div(a, b) * b; }

// Gathers rows of at least two cache lines, and writes them past the caches.
void kgen_stream_rows(kgen_run to, const char *from, kgen_picks picks, int64_t bytes);
