#include "library.h"

#include "float_mode.h"
#include "kgen/transpose.h"
#include "pool.h"
#include "tiles.h"

// A call's operands as the runtime takes them.
typedef struct {
    kgen_array array[KGEN_MAX_OPERANDS];
    int64_t strides[KGEN_MAX_OPERANDS][KGEN_MAX_AXES];
} call_arrays;

#define KGEN_TRANSPOSER(size)                                                                               \
    static void transpose##size(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t rows, \
                                int64_t columns)                                                            \
    {                                                                                                       \
        kgen_transpose_any(to, to_step, from, from_step, rows, columns, size);                              \
    }
KGEN_TRANSPOSER(1)
KGEN_TRANSPOSER(2)
KGEN_TRANSPOSER(4)
KGEN_TRANSPOSER(8)

#ifdef __ELF__
// The pool defines it under its link name.
__attribute__((weak)) void plain_set_num_threads(int threads) __asm__(KGEN_PREFIX "_set_num_threads");
void plain_set_num_threads(int threads) { kgen_set_num_threads(threads); }
#endif

static bool open_arrays(call_arrays *call, const kgen_signature *signature, const kgen_operand *operands, bool only_asks)
{
    static char nowhere;
    static kgen_transposer *const transposers[] = {transpose1, transpose2, transpose4, transpose8};
    for (int bit = 0; bit < 4; bit++)  // a temporary may have a size that no operand has
        if (!kgen_has_transposer(1 << bit))
            kgen_set_transposer(1 << bit, transposers[bit]);
    for (int k = 0; k < signature->inputs + signature->outputs; k++) {
        const kgen_layout layout = operands[k].layout;
        const int size = signature->itemsize[k];
        if (layout.ndim < 0 || layout.ndim > KGEN_MAX_AXES || (layout.ndim && !layout.shape))
            return false;
        int64_t dense = size, *strides = call->strides[k];
        bool is_empty = false;
        for (int d = layout.ndim - 1; d >= 0; d--) {
            strides[d] = dense;
            if (layout.shape[d] < 0 || __builtin_mul_overflow(dense, kgen_max(1, layout.shape[d]), &dense)
                || (layout.strides && __builtin_mul_overflow(layout.strides[d], size, &strides[d])))
                return false;
            is_empty |= layout.shape[d] == 0;
        }
        if (!operands[k].data && !is_empty && !only_asks)
            return false;
        char *data = operands[k].data ? (char *)operands[k].data : &nowhere;
        call->array[k] = (kgen_array){data, layout.ndim, layout.shape, strides, {NULL, false}};
    }
    return true;
}

static bool has_shape(const kgen_array *array, int ndim, const int64_t *shape)
{
    bool same = array->ndim == ndim;
    for (int d = 0; same && d < ndim; d++)
        same = array->shape[d] == shape[d];
    return same;
}

// An empty call needs no scratch, but a caller must be able to allocate the size that it is told.
static void start_asking(kgen_workspace *workspace)
{
    if (kgen_only_asks(workspace))
        workspace->size = 1;
}

kgen_status kgen_call_map(const kgen_map_kernel *kernel, const kgen_operand *operands, kgen_workspace *workspace)
{
    call_arrays call;
    if (!open_arrays(&call, &kernel->signature, operands, kgen_only_asks(workspace)))
        return KGEN_BAD_ARGUMENT;
    start_asking(workspace);
    KGEN_IN_DEFAULT_FLOAT_MODE;
    return kgen_map(kernel, call.array, workspace);
}

kgen_status kgen_call_fused_map(const kgen_map_kernel *kernel, const kgen_form *forms, const kgen_operand *operands,
                                kgen_workspace *workspace)
{
    call_arrays call;
    if (!open_arrays(&call, &kernel->signature, operands, kgen_only_asks(workspace)))
        return KGEN_BAD_ARGUMENT;
    for (const kgen_form *form = forms; form->shapes; form++)
        if (kgen_has_form(form, call.array, kernel->signature.inputs))
            return kgen_call_map(kernel, operands, workspace);
    return KGEN_NO_KERNEL;
}

// Whether the inputs broadcast to `shape`, and the outputs are what a fold over `axes` gives.
static bool suits_fold(const kgen_fold_kernel *kernel, const kgen_array *arrays, int ndim, const int64_t *shape,
                       uint64_t axes)
{
    int64_t kept[KGEN_MAX_AXES], dropped[KGEN_MAX_AXES];
    int left = 0;
    for (int d = 0; d < ndim; d++) {
        kept[d] = axes >> d & 1 ? 1 : shape[d];
        if (!(axes >> d & 1))
            dropped[left++] = shape[d];
    }
    bool suits = true;
    for (int k = 0; k < kernel->signature.inputs + kernel->signature.outputs; k++) {
        const bool is_input = k < kernel->signature.inputs;
        const bool per_slot = kernel->per_slot >> k & 1 || (kernel->finish && !is_input);
        const kgen_array whole = {.ndim = ndim, .shape = per_slot ? kept : shape};
        suits &= is_input ? kgen_broadcasts(&arrays[k], &whole, false)
                          : has_shape(&arrays[k], ndim, whole.shape) || (per_slot && has_shape(&arrays[k], left, dropped));
    }
    return suits;
}

// A kernel with constant extents also runs any others, so one of those is better than none.
static const kgen_fold_kernel *choose(const kgen_choice *choices, int flags, int64_t length, int64_t columns)
{
    const kgen_fold_kernel *usable = NULL;
    for (const kgen_choice *choice = choices; choice->kernel; choice++) {
        const kgen_fold_kernel *kernel = choice->kernel;
        if (choice->flags != flags || (kernel->short_positions && (length == 0 || length > INT32_MAX)))
            continue;
        if ((!kernel->B || kernel->B == length) && (!kernel->C || kernel->C == columns))
            return kernel;
        usable = kernel;
    }
    return usable;
}

static kgen_status fold_over(const kgen_choice *choices, bool refuses_empty, const kgen_array *arrays, uint64_t axes,
                             int flags, kgen_workspace *workspace)
{
    int64_t shape[KGEN_MAX_AXES], length = 1, columns = 1, size = 1;
    const int ndim = kgen_common_shape(arrays, choices->kernel->signature.inputs, shape);
    for (int d = 0; d < ndim; d++) {
        if (__builtin_mul_overflow(size, kgen_max(1, shape[d]), &size))
            return KGEN_BAD_SHAPE;
        length *= axes >> d & 1 ? shape[d] : 1;
        columns = axes >> d & 1 ? 1 : columns * shape[d];
    }
    if (!suits_fold(choices->kernel, arrays, ndim, shape, axes) || (refuses_empty && length == 0))
        return KGEN_BAD_SHAPE;
    const kgen_fold_kernel *kernel = choose(choices, flags, length, columns);
    start_asking(workspace);
    KGEN_IN_DEFAULT_FLOAT_MODE;
    return kernel ? kgen_fold(kernel, arrays, axes, workspace) : KGEN_NO_KERNEL;
}

// Whether the inputs have that axis. If so, `axes` gets a bit for each one that it names.
static bool open_axis(uint64_t *axes, const kgen_array *arrays, int inputs, int axis)
{
    int64_t shape[KGEN_MAX_AXES];
    const int ndim = kgen_common_shape(arrays, inputs, shape);
    if (axis != KGEN_ALL_AXES && (axis < -ndim || axis >= ndim))
        return false;
    *axes = axis == KGEN_ALL_AXES ? UINT64_MAX : UINT64_C(1) << (axis + ndim) % ndim;
    return true;
}

kgen_status kgen_call_fold(const kgen_choice *choices, bool refuses_empty, const kgen_operand *operands, int axis,
                           int flags, kgen_workspace *workspace)
{
    call_arrays call;
    uint64_t axes;
    const kgen_signature *signature = &choices->kernel->signature;
    if (!open_arrays(&call, signature, operands, kgen_only_asks(workspace))
        || !open_axis(&axes, call.array, signature->inputs, axis) || flags & ~(KGEN_EXCLUSIVE | KGEN_REVERSE))
        return KGEN_BAD_ARGUMENT;
    return fold_over(choices, refuses_empty, call.array, axes, flags, workspace);
}

kgen_status kgen_call_fused_fold(const kgen_choice *choices, bool refuses_empty, const kgen_form *forms,
                                 const uint32_t *spans, const kgen_operand *operands, int axis,
                                 kgen_workspace *workspace)
{
    call_arrays call;
    uint64_t named, ways[2];
    const int inputs = choices->kernel->signature.inputs;
    if (!open_arrays(&call, &choices->kernel->signature, operands, kgen_only_asks(workspace))
        || !open_axis(&named, call.array, inputs, axis))
        return KGEN_BAD_ARGUMENT;
    kgen_status status = KGEN_NO_KERNEL;
    for (const kgen_form *form = forms; form->shapes; form++) {
        if (!kgen_has_form(form, call.array, inputs))
            continue;
        status = status == KGEN_NO_KERNEL ? KGEN_BAD_ARGUMENT : status;
        for (int k = 0, count = kgen_axes_to_fold(ways, form, call.array, inputs, axis, named); k < count; k++) {
            const bool is_pythons = kgen_folds_as_python(form, spans, call.array, inputs, ways[k]);
            status = is_pythons ? fold_over(choices, refuses_empty, call.array, ways[k], 0, workspace) : KGEN_BAD_SHAPE;
            if (status != KGEN_BAD_SHAPE)
                return status;
        }
    }
    return status;
}

// Whether the first `inputs` arrays broadcast together, and the outputs have that shape but for `extent` along the axis.
static bool suits_axis(const kgen_signature *signature, const kgen_array *arrays, int inputs, int axis, int64_t extent)
{
    int64_t shape[KGEN_MAX_AXES];
    const kgen_array whole = {.ndim = kgen_common_shape(arrays, inputs, shape), .shape = shape};
    bool suits = true;
    for (int k = 0; k < inputs; k++)
        suits &= kgen_broadcasts(&arrays[k], &whole, false);
    shape[axis] = extent < 0 ? shape[axis] : extent;
    for (int k = signature->inputs; k < signature->inputs + signature->outputs; k++)
        suits &= has_shape(&arrays[k], whole.ndim, shape);
    return suits;
}

kgen_status kgen_call_rolling(const kgen_rolling_kernel *kernel, const kgen_operand *operands, int64_t window, int axis,
                              kgen_workspace *workspace)
{
    call_arrays call;
    uint64_t axes;
    const kgen_signature *signature = &kernel->signature;
    if (!open_arrays(&call, signature, operands, kgen_only_asks(workspace)) || window < 1 || axis == KGEN_ALL_AXES
        || !open_axis(&axes, call.array, signature->inputs, axis))
        return KGEN_BAD_ARGUMENT;
    if (!suits_axis(signature, call.array, signature->inputs, axis = __builtin_ctzll(axes), -1))
        return KGEN_BAD_SHAPE;
    start_asking(workspace);
    KGEN_IN_DEFAULT_FLOAT_MODE;
    return kgen_rolling(kernel, call.array, axis, window, workspace);
}

kgen_status kgen_call_grouped(const kgen_grouped_kernel *kernel, int fills, bool refuses_empty,
                              const kgen_operand *operands, int64_t size, int axis, kgen_workspace *workspace)
{
    call_arrays call;
    uint64_t axes;
    const kgen_signature *signature = &kernel->signature;
    const int inputs = signature->inputs - 1 - fills;
    if (!open_arrays(&call, signature, operands, kgen_only_asks(workspace)) || size < 0 || axis == KGEN_ALL_AXES
        || !open_axis(&axes, call.array, inputs, axis))
        return KGEN_BAD_ARGUMENT;
    int64_t shape[KGEN_MAX_AXES];
    const int ndim = kgen_common_shape(call.array, inputs, shape);
    kgen_array *labels = &call.array[signature->inputs - 1];
    axis = __builtin_ctzll(axes);
    bool suits = has_shape(labels, 1, &shape[axis]);
    for (int k = inputs; k < inputs + fills; k++)
        suits &= call.array[k].ndim == 0;
    if (!suits || !suits_axis(signature, call.array, inputs, axis, kernel->rows.finish ? size : -1))
        return KGEN_BAD_SHAPE;
    for (int d = axis + 1; d < ndim; d++)
        shape[d] = 1, call.strides[signature->inputs - 1][d - axis] = 0;
    labels->ndim = ndim - axis, labels->shape = &shape[axis];
    start_asking(workspace);
    KGEN_IN_DEFAULT_FLOAT_MODE;
    return kgen_grouped(kernel, call.array, axis, size, refuses_empty, workspace);
}

kgen_status kgen_call_routine(const kgen_routine *routines, const kgen_signature *signature, uint32_t written,
                              const kgen_operand *operands, kgen_workspace *workspace)
{
    call_arrays call;
    const int count = signature->inputs + signature->outputs;
    const uint8_t *size = signature->itemsize;
    uint32_t missing = 0;
    if (!open_arrays(&call, signature, operands, kgen_only_asks(workspace)))
        return KGEN_BAD_ARGUMENT;
    for (int k = 0; k < count; k++) {
        missing |= (uint32_t)!operands[k].data << k;
        const bool is_written = written >> k & 1 && !kgen_only_asks(workspace) && kgen_end_of(&call.array[k], size[k]);
        for (int other = 0; is_written && other < count; other++)
            if (other == k ? kgen_overlaps_itself(&call.array[k], size[k])
                           : kgen_may_meet(&call.array[other], size[other], &call.array[k], size[k]))
                return KGEN_OVERLAP;
    }
    KGEN_IN_DEFAULT_FLOAT_MODE;
    kgen_status status = KGEN_NO_KERNEL;
    for (const kgen_routine *routine = routines; routine->run && status == KGEN_NO_KERNEL; routine++)
        status = kgen_run_routine(routine, signature, call.array, missing, workspace);
    return status;
}

kgen_status kgen_call_sequence(const kgen_sequence *sequences, const kgen_operand *operands, int axis, int flags,
                               kgen_workspace *workspace)
{
    const kgen_sequence *chosen = sequences;
    while (chosen->steps && chosen->flags != flags)
        chosen++;
    kgen_signature signature = {.inputs = chosen->inputs, .outputs = chosen->outputs};
    for (int k = 0; k < chosen->inputs + chosen->outputs; k++)
        signature.itemsize[k] = (uint8_t)chosen->slots[k].itemsize;
    call_arrays call;
    uint64_t axes;
    if (!chosen->steps || !open_arrays(&call, &signature, operands, kgen_only_asks(workspace))
        || !open_axis(&axes, &call.array[chosen->inputs], 1, axis))
        return KGEN_BAD_ARGUMENT;
    if (!kgen_only_asks(workspace) && kgen_overlaps(&signature, call.array, false))
        return KGEN_OVERLAP;
    start_asking(workspace);
    KGEN_IN_DEFAULT_FLOAT_MODE;
    return kgen_run_sequence(chosen, call.array, axes, workspace);
}

kgen_status kgen_call_diag(const kgen_diag_kernel *kernel, const kgen_operand *operands, int64_t k)
{
    call_arrays call;
    if (!open_arrays(&call, &kernel->signature, operands, false))
        return KGEN_BAD_ARGUMENT;
    const kgen_array *x = &call.array[0], *out = &call.array[1];
    const bool spreads = x->ndim == 1;
    const kgen_array *vector = spreads ? x : out, *matrix = spreads ? out : x;
    if (vector->ndim != 1 || matrix->ndim != 2)
        return KGEN_BAD_SHAPE;
    const int64_t held = kgen_max(-matrix->shape[0], kgen_min(k, matrix->shape[1]));
    const int64_t row = kgen_max(0, -held), column = kgen_max(0, held);
    const int64_t length = kgen_min(matrix->shape[0] - row, matrix->shape[1] - column);
    if (vector->shape[0] != length || (spreads && (held != k || matrix->shape[0] != matrix->shape[1])))
        return KGEN_BAD_SHAPE;
    if (kgen_overlaps(&kernel->signature, call.array, false))
        return KGEN_OVERLAP;
    const int64_t step = matrix->strides[0] + matrix->strides[1];
    char *first = matrix->data + (length ? row * matrix->strides[0] + column * matrix->strides[1] : 0);
    const kgen_array diagonal = {first, 1, &length, &step, {NULL, false}};
    return spreads ? kgen_diag(kernel, x, &diagonal, out) : kgen_diag(kernel, &diagonal, out, NULL);
}

// Fills in an index and the selection's extent for each axis. `written` must not overlap the indices.
static kgen_status select_axes(const kgen_array *data, const kgen_array *written, int written_size, bool batched,
                               const kgen_indices *indices, int count, kgen_index *by_axis, int64_t *shape)
{
    static const int64_t none;
    if (count < 0 || (count && !indices) || (batched && !data->ndim))
        return KGEN_BAD_ARGUMENT;
    for (int d = 0; d < data->ndim; d++) {
        by_axis[d] = (kgen_index){NULL, 0, 0, 0, false};
        shape[d] = data->shape[d];
    }
    for (const kgen_indices *given = indices; given != NULL && given < indices + count; given++) {
        const int d = given->axis < 0 ? given->axis + data->ndim : given->axis;
        const int64_t total = given->length * (batched ? data->shape[0] : 1), step = 8;
        if (d < batched || d >= data->ndim || by_axis[d].data || given->length < 0 || (total && !given->data))
            return KGEN_BAD_ARGUMENT;
        const kgen_signature pair = {.inputs = 1, .outputs = 1, .itemsize = {8, (uint8_t)written_size}};
        if (kgen_overlaps(&pair, (kgen_array[]){{(char *)given->data, 1, &total, &step, {NULL, false}}, *written}, false))
            return KGEN_OVERLAP;
        by_axis[d] = (kgen_index){(const char *)(total ? given->data : &none), 8, batched * 8 * given->length, 8, true};
        shape[d] = given->length;
    }
    return KGEN_OK;
}

// With `halves`, that is the format of an incr's arrays, and `kernel` only describes them.
static kgen_status run_mesh(const kgen_mesh_kernel *kernel, const kgen_half_format *halves,
                            const kgen_operand *operands, bool batched, const kgen_indices *indices, int count)
{
    call_arrays call;
    if (!open_arrays(&call, &kernel->signature, operands, false))
        return KGEN_BAD_ARGUMENT;
    const kgen_array *data = &call.array[kernel->writes], *given = &call.array[!kernel->writes];
    kgen_index by_axis[KGEN_MAX_AXES];
    int64_t shape[KGEN_MAX_AXES], strides[KGEN_MAX_AXES];
    const int size = kernel->signature.itemsize[0];
    const kgen_status status = select_axes(data, &call.array[1], size, batched, indices, count, by_axis, shape);
    if (status)
        return status;
    const kgen_array value = {given->data, data->ndim, shape, strides, {NULL, false}};
    if (!kgen_broadcasts(given, &value, !kernel->writes))
        return KGEN_BAD_SHAPE;
    for (int d = 0, own = given->ndim - data->ndim; d < data->ndim; d++, own++)
        strides[d] = own < 0 || given->shape[own] == 1 ? 0 : given->strides[own];
    if (kgen_overlaps(&kernel->signature, call.array, false))
        return KGEN_OVERLAP;
    KGEN_IN_DEFAULT_FLOAT_MODE;
    return halves ? kgen_incr_halves(halves, data, &value, by_axis) : kgen_mesh(kernel, data, &value, by_axis);
}

kgen_status kgen_call_mesh(const kgen_mesh_kernel *kernel, const kgen_operand *operands, bool batched,
                           const kgen_indices *indices, int count)
{
    return run_mesh(kernel, NULL, operands, batched, indices, count);
}

kgen_status kgen_call_incr(const kgen_half_format *format, const kgen_operand *operands, bool batched,
                           const kgen_indices *indices, int count)
{
    const int size = format->widen.signature.itemsize[0];
    const kgen_mesh_kernel described = {
        .signature = {.inputs = 1, .outputs = 1, .itemsize = {size, size}},
        .writes = true,
    };
    return run_mesh(&described, format, operands, batched, indices, count);
}
