// What the C function of a fused function is written with, where that is more than one kernel on its arguments.
//
// Its routine is run twice. The first time launches nothing: that checks the shapes, and finds how much workspace the
// temporaries and the kernels need. After an error, each call here does nothing.
#pragma once

#include <math.h>
#include <stdlib.h>

#include "halves.h"

enum { KGEN_VIEW_AXES = 16, KGEN_ANY = -1 };

typedef struct {
    char *data;
    int ndim, itemsize;
    int block;  // of the temporary that it lies in, from 1; else 0
    int64_t shape[KGEN_VIEW_AXES], strides[KGEN_VIEW_AXES];
} kgen_view;

typedef struct {
    int64_t first, end;
    int views;  // that are kept of it
} kgen_block;

typedef struct {
    kgen_status status;
    const kgen_signature *signature;
    const kgen_array *arrays;
    uint32_t missing;  // a bit for each operand whose pointer is null, as it may be to learn the workspace's size
    char *memory;      // of the temporaries; null in the first run
    int64_t temporary_bytes;
    kgen_workspace scratch;  // of the kernels
    kgen_block *blocks;
    int count;  // of those
} kgen_call;

// A list of these ends in a null `run`. The first that takes the operands' shapes is used.
typedef struct {
    void (*run)(kgen_call *call);
    int views;  // the most that it keeps at once
} kgen_routine;

kgen_status kgen_run_routine(const kgen_routine *routine, const kgen_signature *signature, const kgen_array *arrays,
                             uint32_t missing, kgen_workspace *workspace);

// ---- Numbers, as Python has them. What does not hold makes the status KGEN_NO_KERNEL ----

void kgen_expect(kgen_call *call, bool holds);
void kgen_expect_shape(kgen_call *call, int operand, int ndim, const int64_t *extents);
int64_t kgen_extent(const kgen_call *call, int operand, int axis);

// `usual` stands for one that is missing.
double kgen_float32_number(const kgen_call *call, int operand, double usual);
double kgen_float64_number(const kgen_call *call, int operand, double usual);
int64_t kgen_int64_number(const kgen_call *call, int operand, int64_t usual);

double kgen_quotient(kgen_call *call, double a, double b);
int64_t kgen_floor_quotient(kgen_call *call, int64_t a, int64_t b);
int64_t kgen_floor_remainder(kgen_call *call, int64_t a, int64_t b);
int64_t kgen_slice_bound(int64_t given, int64_t extent, int64_t step);
int64_t kgen_slice_length(int64_t start, int64_t stop, int64_t step);
const void *kgen_narrowed(const kgen_half_format *format, uint16_t *to, float number);

// ---- Arrays ----

kgen_view kgen_argument(const kgen_call *call, int operand);
kgen_view kgen_output(kgen_call *call, int operand, int ndim, const int64_t *shape);  // else KGEN_BAD_SHAPE
kgen_view kgen_constant(const void *data, int itemsize, int ndim, const int64_t *shape);

// A temporary lasts until the last view that is kept of it is dropped.
kgen_view kgen_new(kgen_call *call, int itemsize, int ndim, const int64_t *shape);
void kgen_keep(kgen_call *call, kgen_view *variable, kgen_view view);
void kgen_drop(kgen_call *call, const kgen_view *variable);

// `steps` has a row for each new axis, with its step along each old one.
kgen_view kgen_section(kgen_view view, const int64_t *start, int ndim, const int64_t *shape, const int64_t *steps);
kgen_view kgen_arranged(kgen_view view, int ndim, const int64_t *axes);  // -1 is a new one
kgen_view kgen_repeated(kgen_view view, const int64_t *shape);
kgen_view kgen_reshaped(kgen_view dense, int ndim, const int64_t *shape);

static inline int64_t kgen_address(kgen_view view) { return (int64_t)(intptr_t)view.data; }
static inline int64_t kgen_stride(kgen_view view, int axis) { return view.strides[axis]; }

// ---- Steps ----

void kgen_launch_map(kgen_call *call, const kgen_map_kernel *kernel, const kgen_view *views);
void kgen_launch_fold(kgen_call *call, const kgen_fold_kernel *kernel, const kgen_view *views, uint64_t axes);
void kgen_launch_rolling(kgen_call *call, const kgen_rolling_kernel *kernel, const kgen_view *views, int axis,
                         int64_t window);
void kgen_launch_grouped(kgen_call *call, const kgen_grouped_kernel *kernel, const kgen_view *views, int axis,
                         int64_t groups, bool refuses_empty);
void kgen_launch_mesh(kgen_call *call, const kgen_mesh_kernel *kernel, kgen_view data, int axis, kgen_view index,
                      kgen_view value);
void kgen_copy(kgen_call *call, kgen_view to, kgen_view from);

// Ends the call with that status unless an integer is from `low` to `high`.
void kgen_check(kgen_call *call, kgen_view number, bool is_signed, int64_t low, int64_t high, kgen_status status);
