#ifndef KGEN_TYPES_H
#define KGEN_TYPES_H

#include <stddef.h>
#include <stdint.h>

// What a call returns. Unless it is KGEN_OK, nothing has been written.
typedef enum {
    KGEN_OK = 0,
    KGEN_NO_MEMORY = 1,        // there was no workspace, and malloc failed
    KGEN_OVERLAP = 2,          // an output may share memory with another array, or with itself
    KGEN_BAD_SHAPE = 4,        // the shapes don't go together, or the op has no result for an empty axis or group
    KGEN_BAD_INDEX = 5,        // an index of a mesh op, or a label, is out of range
    KGEN_BAD_ARGUMENT = 8,     // a null pointer, a negative extent, too many axes, or a bad axis, flag or window
    KGEN_SMALL_WORKSPACE = 9,  // the workspace has fewer bytes than the call needs
    KGEN_NO_KERNEL = 10        // the package was generated without the kernel for these flags or these shapes
} kgen_status;

// How an array lies in memory. With no axes it is a single element.
typedef struct {
    int ndim;  // at most 64
    const int64_t *shape;
    const int64_t *strides;  // in elements, of any sign; null for C order
} kgen_layout;

// The bits of the 16-bit floats.
typedef uint16_t kgen_float16, kgen_bfloat16;

// And those of the 8-bit floats.
typedef uint8_t kgen_float8_e4m3fn, kgen_float8_e5m2;

// An `axis` may be negative, to count from the last, or this, to go through all elements in C order.
enum { KGEN_ALL_AXES = 1 << 30 };

// The `flags` of a scan: leave each element out of its own result, and start from the far end.
enum { KGEN_EXCLUSIVE = 1, KGEN_REVERSE = 2 };

// What a mesh op takes along one axis. Negative indices count from the end. In a batched op, `data`
// has a row of `length` indices for each position of axis 0.
typedef struct {
    int axis;
    const int64_t *data;
    int64_t length;
} kgen_indices;

// Scratch memory for one call at a time, of any alignment.
//
// To learn the size, make the call with a workspace whose `data` is null. That checks the arguments
// and sets `size`, which is never 0, and runs nothing. The arrays' pointers may be null too. The size
// holds for the same layouts and number of threads. A call with no workspace at all uses malloc.
typedef struct {
    void *data;
    size_t size;
} kgen_workspace;

#endif
