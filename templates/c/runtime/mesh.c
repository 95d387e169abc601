// Runs a mesh kernel.
//
// The kernel takes the last indexed axis, a block of offsets at a time, with a run of the whole axes
// after it. All other axes are loops here. Each task has a range of one axis: of its positions or,
// when writing through indices, of their targets. So no two threads write to the same element, and
// repeated indices are met in order.
#include <string.h>

#include "copy.h"
#include "pool.h"

enum { BLOCK = 1024 };  // offsets, and staged elements

typedef struct {
    int64_t extent, value_stride;
    int64_t data_extent, data_stride;
    kgen_index index;
    bool is_batch;
} mesh_axis;

typedef struct {
    const kgen_mesh_kernel *kernel;
    const kgen_array *data, *value;
    mesh_axis axis[KGEN_MAX_AXES + 2];  // the loops, then the picked axis, then the run
    int loops, split;
    int64_t tasks;
} mesh_call;

typedef struct {
    const mesh_call *call;
    int64_t low, high;                 // its range of the axis `split`
    int64_t first, rows;               // the block of the picked axis
    const char *offsets_from;          // the indices that `offset` was made of
    int64_t offset[BLOCK];
    _Alignas(64) char buffer[8 * BLOCK], spare[8 * BLOCK];
} mesh_task;

static inline int64_t read_index(const kgen_index *index, const char *at)
{
    union { int8_t i8; uint8_t u8; int16_t i16; uint16_t u16; int32_t i32; uint32_t u32; int64_t i64; } raw;
    switch (index->itemsize) {
    case 1: return memcpy(&raw, at, 1), index->is_signed ? raw.i8 : raw.u8;
    case 2: return memcpy(&raw, at, 2), index->is_signed ? raw.i16 : raw.u16;
    case 4: return memcpy(&raw, at, 4), index->is_signed ? (int64_t)raw.i32 : raw.u32;
    default: return memcpy(&raw, at, 8), index->is_signed || raw.i64 >= 0 ? raw.i64 : INT64_MAX;
    }
}

static bool in_range(const kgen_index *index, int64_t batches, int64_t length, int64_t extent)
{
    bool all = true;
    for (int64_t batch = 0; batch < (index->batch_step ? batches : 1); batch++) {
        for (int64_t i = 0; i < length; i++) {
            const int64_t target = read_index(index, index->data + batch * index->batch_step + i * index->step);
            all &= -extent <= target && target < extent;
        }
    }
    return all;
}

// Where position i of an axis lies in `data`. It stays in range even if another thread has changed
// the indices since they were checked.
static inline int64_t target_of(const mesh_axis *axis, int64_t batch, int64_t i)
{
    const kgen_index *index = &axis->index;
    if (!index->data)
        return i;
    int64_t target = read_index(index, index->data + batch * index->batch_step + i * index->step);
    target += target < 0 ? axis->data_extent : 0;
    return (uint64_t)target < (uint64_t)axis->data_extent ? target : 0;
}

static bool splits_targets(const mesh_call *call, int d)
{
    return d == call->split && call->kernel->writes && call->axis[d].index.data;
}

static void positions_of(const mesh_task *task, int d, int64_t *low, int64_t *high)
{
    const bool is_split = d == task->call->split && !splits_targets(task->call, d);
    *low = is_split ? task->low : 0;
    *high = is_split ? task->high : task->call->axis[d].extent;
}

static void find_offsets(mesh_task *task, int64_t batch)
{
    const mesh_call *call = task->call;
    const mesh_axis picked = call->axis[call->loops];
    const char *from = picked.index.data ? picked.index.data + batch * picked.index.batch_step : task->buffer;
    if (from == task->offsets_from)
        return;
    task->offsets_from = from;
    const bool owns_all = !splits_targets(call, call->loops);
    for (int64_t r = 0; r < task->rows; r++) {
        const int64_t target = target_of(&picked, batch, task->first + r);
        const bool owned = owns_all || (task->low <= target && target < task->high);
        task->offset[r] = owned ? target * picked.data_stride : KGEN_SKIP;
    }
}

static void call_kernel(const kgen_mesh_kernel *kernel, kgen_run data, const int64_t *offset, kgen_run value,
                        int64_t rows, int64_t n, bool may_skip)
{
    const int size = kernel->signature.itemsize[0];
    kgen_mesh_fn *variant = data.step == size && value.step == size ? kernel->rows : kernel->strided;
    (n == 1 && !may_skip ? kernel->elements : variant)(data, offset, value, rows, n);
}

static void move_block(mesh_task *task, char *data, char *value)
{
    const mesh_call *call = task->call;
    const kgen_mesh_kernel *kernel = call->kernel;
    const mesh_axis *picked = &call->axis[call->loops], *run = picked + 1;
    const kgen_format format = call->value->format;
    const bool may_skip = splits_targets(call, call->loops);
    int64_t low, high;
    positions_of(task, call->loops + 1, &low, &high);
    value += task->first * picked->value_stride;
    if (kgen_is_plain(format)) {
        call_kernel(kernel, (kgen_run){data + low * run->data_stride, run->data_stride, 0}, task->offset,
                    (kgen_run){value + low * run->value_stride, run->value_stride, picked->value_stride},
                    task->rows, high - low, may_skip);
        return;
    }
    const int size = kernel->signature.itemsize[0];
    for (int64_t i = low, n; i < high; i += n) {
        n = kgen_min(high - i, BLOCK);
        for (int64_t r = 0, rows; r < task->rows; r += rows) {
            rows = kgen_min(task->rows - r, BLOCK / n);
            char *corner = value + r * picked->value_stride + i * run->value_stride;
            kgen_box box;
            box.ndim = 2;
            box.side[0] = (kgen_side){rows, picked->value_stride, n};
            box.side[1] = (kgen_side){n, run->value_stride, 1};
            if (kernel->writes)
                kgen_pack(task->buffer, corner, &box, format, size, task->spare);
            call_kernel(kernel, (kgen_run){data + i * run->data_stride, run->data_stride, 0}, task->offset + r,
                        (kgen_run){task->buffer, size, n * size}, rows, n, may_skip);
            if (!kernel->writes)
                kgen_unpack(corner, task->buffer, &box, format, size, task->spare);
        }
    }
}

static void loop(mesh_task *task, int d, char *data, char *value, int64_t batch)
{
    const mesh_call *call = task->call;
    if (d == call->loops) {
        find_offsets(task, batch);
        move_block(task, data, value);
        return;
    }
    const mesh_axis *axis = &call->axis[d];
    int64_t low, high;
    positions_of(task, d, &low, &high);
    for (int64_t i = low; i < high; i++) {
        const int64_t target = target_of(axis, batch, i);
        if (!splits_targets(call, d) || (task->low <= target && target < task->high))
            loop(task, d + 1, data + target * axis->data_stride, value + i * axis->value_stride,
                 axis->is_batch ? i : batch);
    }
}

static void run_task(void *context, int64_t number, int worker)
{
    const mesh_call *call = context;
    const mesh_axis *split = &call->axis[call->split];
    const int64_t extent = splits_targets(call, call->split) ? split->data_extent : split->extent;
    const int64_t share = kgen_ceil_div(extent, call->tasks);
    mesh_task task;
    task.call = call;
    task.low = kgen_min(extent, number * share);
    task.high = kgen_min(extent, task.low + share);
    int64_t end;
    for (positions_of(&task, call->loops, &task.first, &end); task.first < end; task.first += task.rows) {
        task.rows = kgen_min(BLOCK, end - task.first);
        task.offsets_from = NULL;
        loop(&task, 0, call->data->data, call->value->data, 0);
    }
    (void)worker;
}

static mesh_axis take_axis(mesh_call *call, int d)
{
    const mesh_axis taken = call->axis[d];
    memmove(&call->axis[d], &call->axis[d + 1], (--call->loops - d) * sizeof(mesh_axis));
    return taken;
}

// Merges whole axes, and moves the picked axis and the run behind the loops.
static void arrange_axes(mesh_call *call, const kgen_index *indices)
{
    const kgen_array *data = call->data, *value = call->value;
    bool batched = false;
    for (int d = 0; d < data->ndim; d++)
        batched |= indices[d].data && indices[d].batch_step;
    call->loops = 0;
    for (int d = 0; d < data->ndim; d++) {
        mesh_axis next = {value->shape[d], value->strides[d], data->shape[d], data->strides[d], indices[d], batched && d == 0};
        const mesh_axis *last = call->loops ? &call->axis[call->loops - 1] : NULL;
        if (last && !next.index.data && !last->index.data && !last->is_batch
            && last->data_stride == next.data_stride * next.extent && last->value_stride == next.value_stride * next.extent)
            next.extent = next.data_extent = next.extent * take_axis(call, call->loops - 1).extent;
        if (next.extent > 1 || next.index.data)
            call->axis[call->loops++] = next;
    }

    mesh_axis picked = {.extent = 1, .data_extent = 1}, run = picked;
    const mesh_axis *last = call->loops ? &call->axis[call->loops - 1] : NULL;
    if (last && !last->index.data && !last->is_batch)
        run = take_axis(call, call->loops - 1);
    for (int d = call->loops - 1; d >= 0 && !picked.index.data; d--)
        if (call->axis[d].index.data)
            picked = take_axis(call, d);
    call->axis[call->loops] = picked;
    call->axis[call->loops + 1] = run;
}

// The outermost axis that is long enough to share evenly, or else the longest.
static void choose_split(mesh_call *call, int threads)
{
    const mesh_axis *run = &call->axis[call->loops + 1];
    const bool short_rows = run->extent * call->kernel->signature.itemsize[0] < 64;
    call->split = call->loops + 1;
    for (int64_t d = 0, longest = 0; d < call->loops + 2 && longest < 8 * threads; d++) {
        const bool too_fine = short_rows && (d > call->loops || (d == call->loops && call->kernel->writes));
        if (!too_fine && call->axis[d].extent > longest)
            call->split = (int)d, longest = call->axis[d].extent;
    }
    const bool can_split = call->split <= call->loops || !short_rows;
    call->tasks = !can_split || threads == 1 ? 1 : splits_targets(call, call->split) ? threads : 4 * threads;
}

kgen_status kgen_mesh(const kgen_mesh_kernel *kernel, const kgen_array *data, const kgen_array *value,
                      const kgen_index *indices)
{
    double size = 1;
    for (int d = 0; d < data->ndim; d++) {
        if (indices[d].data && value->shape[0] && !in_range(&indices[d], value->shape[0], value->shape[d], data->shape[d]))
            return KGEN_BAD_INDEX;
        size *= (double)value->shape[d];
    }
    if (size == 0)
        return KGEN_OK;
    mesh_call call;
    call.kernel = kernel;
    call.data = data;
    call.value = value;
    arrange_axes(&call, indices);
    const double rows = size / (double)call.axis[call.loops + 1].extent;
    const int threads = kgen_threads_for(INT64_MAX, 6 * rows + size * kernel->signature.itemsize[0] / 8);
    choose_split(&call, threads);
    kgen_parallel_for(call.tasks, (int)kgen_min(threads, call.tasks), run_task, &call);
    return KGEN_OK;
}
