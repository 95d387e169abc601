#include "routine.h"

#include <string.h>

#include "tiles.h"

static void fail(kgen_call *call, kgen_status status) { call->status = call->status ? call->status : status; }

kgen_status kgen_run_routine(const kgen_routine *routine, const kgen_signature *signature, const kgen_array *arrays,
                             uint32_t missing, kgen_workspace *workspace)
{
    kgen_block blocks[routine->views + 1];
    kgen_call call = {KGEN_OK, signature, arrays, missing, NULL, 0, {NULL, 1}, blocks, 0};
    routine->run(&call);
    const size_t needed = 64 + (size_t)call.temporary_bytes + call.scratch.size;
    if (!call.status && kgen_only_asks(workspace))
        workspace->size = needed;
    if (call.status || kgen_only_asks(workspace))
        return call.status;
    if (workspace && workspace->size < needed)
        return KGEN_SMALL_WORKSPACE;
    char *memory = workspace ? workspace->data : malloc(needed);
    if (!memory)
        return KGEN_NO_MEMORY;
    call.memory = memory + -(uintptr_t)memory % 64;
    call.scratch.data = call.memory + call.temporary_bytes;
    call.count = 0;
    routine->run(&call);
    if (!workspace)
        free(memory);
    return call.status;
}

// ---- Numbers ----

void kgen_expect(kgen_call *call, bool holds) { fail(call, holds ? KGEN_OK : KGEN_NO_KERNEL); }

void kgen_expect_shape(kgen_call *call, int operand, int ndim, const int64_t *extents)
{
    kgen_expect(call, call->arrays[operand].ndim == ndim);
    for (int d = 0; d < ndim; d++)
        kgen_expect(call, extents[d] == KGEN_ANY || extents[d] == kgen_extent(call, operand, d));
}

int64_t kgen_extent(const kgen_call *call, int operand, int axis)
{
    return axis < call->arrays[operand].ndim ? call->arrays[operand].shape[axis] : 0;
}

static void *read_number(const kgen_call *call, int operand, void *usual)
{
    const bool is_missing = call->missing >> operand & 1 || call->arrays[operand].ndim;
    return is_missing ? usual : memcpy(usual, call->arrays[operand].data, call->signature->itemsize[operand]);
}

double kgen_float32_number(const kgen_call *call, int operand, double usual)
{
    return *(float *)read_number(call, operand, &(float){(float)usual});
}

double kgen_float64_number(const kgen_call *call, int operand, double usual)
{
    return *(double *)read_number(call, operand, &usual);
}

int64_t kgen_int64_number(const kgen_call *call, int operand, int64_t usual)
{
    return *(int64_t *)read_number(call, operand, &usual);
}

double kgen_quotient(kgen_call *call, double a, double b)
{
    kgen_expect(call, b != 0);
    return a / b;
}

int64_t kgen_floor_quotient(kgen_call *call, int64_t a, int64_t b)
{
    kgen_expect(call, b != 0);
    return b == 0 || b == -1 ? -a : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

int64_t kgen_floor_remainder(kgen_call *call, int64_t a, int64_t b) { return a - b * kgen_floor_quotient(call, a, b); }

int64_t kgen_slice_bound(int64_t given, int64_t extent, int64_t step)
{
    return kgen_max(-(step < 0), kgen_min(given < 0 ? given + extent : given, extent - (step < 0)));
}

int64_t kgen_slice_length(int64_t start, int64_t stop, int64_t step)
{
    const int64_t distance = step < 0 ? start - stop : stop - start;
    return distance > 0 ? (distance - 1) / llabs(step) + 1 : 0;
}

const void *kgen_narrowed(const kgen_half_format *format, uint16_t *to, float number)
{
    format->narrow.contiguous((kgen_run[]){{(char *)&number, sizeof number, 0}, {(char *)to, sizeof *to, 0}}, 1);
    return to;
}

// ---- Arrays ----

kgen_view kgen_argument(const kgen_call *call, int operand)
{
    const kgen_array *array = &call->arrays[operand];
    kgen_view view = {.data = array->data, array->ndim, call->signature->itemsize[operand]};
    for (int d = 0; d < array->ndim; d++)
        view.shape[d] = array->shape[d], view.strides[d] = array->strides[d];
    return view;
}

kgen_view kgen_output(kgen_call *call, int operand, int ndim, const int64_t *shape)
{
    if (kgen_broadcasts(&call->arrays[operand], &(kgen_array){.ndim = ndim, .shape = shape}, true))
        return kgen_argument(call, operand);
    fail(call, KGEN_BAD_SHAPE);
    return kgen_constant(call->arrays[operand].data, 0, ndim, shape);
}

kgen_view kgen_constant(const void *data, int itemsize, int ndim, const int64_t *shape)
{
    return kgen_reshaped((kgen_view){.data = (char *)data, .itemsize = itemsize}, ndim, shape);
}

// It takes the lowest place that is free.
kgen_view kgen_new(kgen_call *call, int itemsize, int ndim, const int64_t *shape)
{
    int64_t bytes = itemsize, first = 0;
    for (int d = 0; d < ndim; d++)
        if (__builtin_mul_overflow(bytes, shape[d], &bytes) || bytes > INT64_MAX >> 16)
            fail(call, KGEN_NO_MEMORY);
    bytes = call->status ? 0 : kgen_round_up(bytes, 64);
    int free = call->count;
    for (int k = 0; k < call->count; k++) {
        const kgen_block *other = &call->blocks[k];
        if (!other->views)
            free = k;
        else if (other->first < first + bytes && first < other->end)
            first = other->end, k = -1;
    }
    call->count += free == call->count;
    call->blocks[free] = (kgen_block){first, first + bytes, 0};
    call->temporary_bytes = kgen_max(call->temporary_bytes, first + bytes);
    kgen_view view = kgen_constant(call->memory ? call->memory + first : call->arrays->data, itemsize, ndim, shape);
    view.block = free + 1;
    return view;
}

void kgen_keep(kgen_call *call, kgen_view *variable, kgen_view view)
{
    if ((*variable = view).block)
        call->blocks[view.block - 1].views++;
}

void kgen_drop(kgen_call *call, const kgen_view *variable)
{
    if (variable->block)
        call->blocks[variable->block - 1].views--;
}

kgen_view kgen_section(kgen_view view, const int64_t *start, int ndim, const int64_t *shape, const int64_t *steps)
{
    kgen_view part = {.data = view.data, ndim, view.itemsize, view.block};
    bool is_empty = false;
    for (int d = 0; d < ndim; d++) {
        is_empty |= !(part.shape[d] = shape[d]);
        for (int old = 0; old < view.ndim && shape[d] > 1; old++)
            part.strides[d] += steps[d * view.ndim + old] * view.strides[old];
    }
    for (int old = 0; old < view.ndim && !is_empty; old++)
        part.data += start[old] * view.strides[old];
    return part;
}

kgen_view kgen_arranged(kgen_view view, int ndim, const int64_t *axes)
{
    kgen_view arranged = {.data = view.data, ndim, view.itemsize, view.block};
    for (int d = 0; d < ndim; d++) {
        arranged.shape[d] = axes[d] < 0 ? 1 : view.shape[axes[d]];
        arranged.strides[d] = axes[d] < 0 ? 0 : view.strides[axes[d]];
    }
    return arranged;
}

kgen_view kgen_repeated(kgen_view view, const int64_t *shape)
{
    for (int d = 0; d < view.ndim; d++)
        if (view.shape[d] != shape[d])
            view.shape[d] = shape[d], view.strides[d] = 0;
    return view;
}

kgen_view kgen_reshaped(kgen_view dense, int ndim, const int64_t *shape)
{
    dense.ndim = ndim;
    for (int64_t d = ndim - 1, step = dense.itemsize; d >= 0; step *= shape[d--])
        dense.shape[d] = shape[d], dense.strides[d] = step;
    return dense;
}

// ---- Steps ----

typedef struct {
    kgen_array arrays[KGEN_MAX_OPERANDS];
    kgen_workspace scratch;
} launch;

static kgen_array array_of(const kgen_view *view)
{
    return (kgen_array){view->data, view->ndim, view->shape, view->strides, {NULL, false}};
}

static bool begin(const kgen_call *call, launch *l, const kgen_signature *signature, const kgen_view *views)
{
    for (int k = 0; k < signature->inputs + signature->outputs; k++)
        l->arrays[k] = array_of(&views[k]);
    l->scratch = call->scratch;
    return !call->status;
}

static void end(kgen_call *call, const launch *l, kgen_status status)
{
    fail(call, status);
    call->scratch.size = l->scratch.size > call->scratch.size ? l->scratch.size : call->scratch.size;
}

void kgen_launch_map(kgen_call *call, const kgen_map_kernel *kernel, const kgen_view *views)
{
    launch l;
    if (begin(call, &l, &kernel->signature, views))
        end(call, &l, kgen_map(kernel, l.arrays, &l.scratch));
}

void kgen_launch_fold(kgen_call *call, const kgen_fold_kernel *kernel, const kgen_view *views, uint64_t axes)
{
    launch l;
    int64_t shape[KGEN_MAX_AXES], length = 1;
    if (!begin(call, &l, &kernel->signature, views))
        return;
    for (int d = kgen_common_shape(l.arrays, kernel->signature.inputs, shape) - 1; d >= 0; d--)
        length *= axes >> d & 1 ? shape[d] : 1;
    const bool fits = !kernel->short_positions || (length > 0 && length <= INT32_MAX);
    end(call, &l, fits ? kgen_fold(kernel, l.arrays, axes, &l.scratch) : KGEN_NO_KERNEL);
}

void kgen_launch_rolling(kgen_call *call, const kgen_rolling_kernel *kernel, const kgen_view *views, int axis,
                         int64_t window)
{
    launch l;
    if (begin(call, &l, &kernel->signature, views))
        end(call, &l, kgen_rolling(kernel, l.arrays, axis, window, &l.scratch));
}

void kgen_launch_grouped(kgen_call *call, const kgen_grouped_kernel *kernel, const kgen_view *views, int axis,
                         int64_t groups, bool refuses_empty)
{
    launch l;
    if (begin(call, &l, &kernel->signature, views))
        end(call, &l, kgen_grouped(kernel, l.arrays, axis, groups, refuses_empty, &l.scratch));
}

// As the axes of `to` have it.
static kgen_view broadcast(kgen_view view, const kgen_view *to)
{
    int64_t axes[KGEN_VIEW_AXES];
    for (int d = 0; d < to->ndim; d++)
        axes[d] = d - (to->ndim - view.ndim);
    return kgen_repeated(kgen_arranged(view, to->ndim, axes), to->shape);
}

void kgen_launch_mesh(kgen_call *call, const kgen_mesh_kernel *kernel, kgen_view data, int axis, kgen_view index,
                      kgen_view value)
{
    kgen_view selection = data;
    kgen_index indices[KGEN_VIEW_AXES] = {{0}};
    selection.shape[axis] = index.shape[0];
    indices[axis] = (kgen_index){index.data, index.strides[0], 0, index.itemsize, true};
    value = broadcast(value, &selection);
    if (!call->status && call->memory)
        fail(call, kgen_mesh(kernel, (kgen_array[]){array_of(&data)}, (kgen_array[]){array_of(&value)}, indices));
}

static void copy_from(int axis, const kgen_view *to, char *target, const kgen_view *from, const char *source)
{
    const bool is_row = axis + 1 == to->ndim && to->strides[axis] == to->itemsize && from->strides[axis] == to->itemsize;
    if (is_row || axis == to->ndim)
        memcpy(target, source, to->itemsize * (is_row ? to->shape[axis] : 1));
    for (int64_t i = 0; !is_row && axis < to->ndim && i < to->shape[axis]; i++)
        copy_from(axis + 1, to, target + i * to->strides[axis], from, source + i * from->strides[axis]);
}

void kgen_copy(kgen_call *call, kgen_view to, kgen_view from)
{
    from = broadcast(from, &to);
    if (!call->status && call->memory)
        copy_from(0, &to, to.data, &from, from.data);
}

void kgen_check(kgen_call *call, kgen_view number, bool is_signed, int64_t low, int64_t high, kgen_status status)
{
    if (call->status || !call->memory)
        return;
    const int unused = 64 - 8 * number.itemsize;
    uint64_t bits = 0;
    memcpy(&bits, number.data, number.itemsize);
    const int64_t value = is_signed ? (int64_t)(bits << unused) >> unused : (int64_t)(bits > INT64_MAX ? INT64_MAX : bits);
    fail(call, low <= value && value <= high ? KGEN_OK : status);
}
