// The runtime's entry points: one for each kind of kernel.
#pragma once

#include "kgen/abi.h"
#include "kgen/types.h"

enum { KGEN_MAX_AXES = 64 };

// Statuses that only Python's calls can get.
#define KGEN_READ_ONLY ((kgen_status)3)  // an output is
#define KGEN_BAD_TYPE ((kgen_status)6)
#define KGEN_NO_TRANSPOSER ((kgen_status)7)  // a large call needs one for the size of an operand's elements
#define KGEN_NOT_BUILT ((kgen_status)11)     // a variant or a part of the runtime is yet to be compiled

// Python compiles the runtime in parts, between which a function is a pointer that starts as null.
#define KGEN_IS_BUILT(function) kgen_is_built((uintptr_t)&function)
static inline bool kgen_is_built(uintptr_t function) { return function > KGEN_ABSENT; }

// How an array's elements differ from those that the kernel takes or gives.
typedef struct {
    const kgen_map_kernel *convert;  // to the kernel's dtype for an input, from it for an output
    intptr_t swapped;                // whether the bytes are in the other order
} kgen_format;

typedef struct {
    char *data;
    int ndim;
    const int64_t *shape, *strides;  // strides are in bytes
    kgen_format format;
} kgen_array;

// A vector of indices for one axis, or for a batched op a matrix with a row for each batch element.
typedef struct {
    const char *data;  // null for an axis that is kept whole
    int64_t step, batch_step;
    int itemsize;
    bool is_signed;
} kgen_index;

// to[c][r] = from[r][c]. Steps are the bytes between rows. See transposer.c.
typedef void kgen_transposer(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t rows,
                             int64_t columns);

void kgen_set_transposer(int element_bytes, kgen_transposer *transposer);

// `arrays` holds the inputs, which broadcast, and then the outputs. Bit i of `axes` says that axis i
// is part of B. A reduction's outputs have those axes with an extent of 1, or not at all.
// kgen_fold runs a reduce, scan or row kernel, whichever it is given.
kgen_status kgen_map(const kgen_map_kernel *kernel, const kgen_array *arrays, kgen_workspace *workspace);
kgen_status kgen_fold(const kgen_fold_kernel *kernel, const kgen_array *arrays, uint64_t axes, kgen_workspace *workspace);

// These take one axis, counted from 0, and their outputs have all axes. Those of a rolling kernel may lack some of
// the first windows. With `refuses_empty`, a group with no elements is KGEN_BAD_SHAPE.
kgen_status kgen_rolling(const kgen_rolling_kernel *kernel, const kgen_array *arrays, int axis, int64_t window,
                         kgen_workspace *workspace);
kgen_status kgen_grouped(const kgen_grouped_kernel *kernel, const kgen_array *arrays, int axis, int64_t groups,
                         bool refuses_empty, kgen_workspace *workspace);

// For a map that has given KGEN_OVERLAP. It gives that again unless its one output is only shifted from its inputs.
kgen_status kgen_map_shifted(const kgen_map_kernel *kernel, const kgen_array *arrays);

// A part of a map that has passed its checks, on the calling thread.
kgen_status kgen_map_alone(const kgen_map_kernel *kernel, const kgen_array *arrays);

// Copies the vector `x` to the vector `diagonal`, after clearing `matrix` if that isn't null.
kgen_status kgen_diag(const kgen_diag_kernel *kernel, const kgen_array *x, const kgen_array *diagonal,
                      const kgen_array *matrix);

// `indices` has an entry for each axis of `data`, and `value` has the selection's shape.
kgen_status kgen_mesh(const kgen_mesh_kernel *kernel, const kgen_array *data, const kgen_array *value,
                      const kgen_index *indices);
