// Runs a mesh kernel.
//
// The kernel takes the last indexed axis, a block of offsets at a time, with a run of a whole axis.
// All other axes are loops here. Each task has a range of one axis: of its positions or, when
// writing through indices, of their targets. So no two threads write to the same element, and
// repeated indices are met in order.
#include <string.h>

#include "copy.h"
#include "indices.h"
#include "pool.h"

enum { BLOCK = KGEN_INDEX_BLOCK };  // offsets, and staged elements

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
    bool run_is_outer;  // to the picked axis
    bool streams;
    int64_t tasks;
} mesh_call;

typedef struct {
    const mesh_call *call;
    int64_t low, high;     // its range of the axis `split`
    int64_t first, count;  // the block of the picked axis
    int64_t batch;         // for which the picks were made, or -1
    int64_t picks;
    _Alignas(64) int64_t offset[BLOCK];
    int16_t row[BLOCK];
    _Alignas(64) char buffer[8 * BLOCK], spare[8 * BLOCK];
} mesh_task;

static bool splits_targets(const mesh_call *call, int d)
{
    return d == call->split && call->tasks > 1 && call->kernel->writes && call->axis[d].index.data;
}

static void positions_of(const mesh_task *task, int d, int64_t *low, int64_t *high)
{
    const bool is_split = d == task->call->split && !splits_targets(task->call, d);
    *low = is_split ? task->low : 0;
    *high = is_split ? task->high : task->call->axis[d].extent;
}

// Finds the block's offsets, leaving out those that another task owns.
static void pick(mesh_task *task, int64_t batch)
{
    const mesh_axis *picked = &task->call->axis[task->call->loops];
    const int64_t count = task->count, stride = picked->data_stride;
    if (task->batch == batch || (task->batch >= 0 && !picked->index.batch_step))
        return;
    const bool owns_all = !splits_targets(task->call, task->call->loops);
    task->offset[0] = 0;
    if (picked->index.data)
        kgen_read_targets(task->offset, &picked->index, batch, task->first, count, picked->data_extent,
                          owns_all ? stride : 1);
    int64_t picks = owns_all ? count : 0;
    for (int64_t r = 0, low = task->low, width = task->high - low; r < count && !owns_all; r++) {
        const int64_t target = task->offset[r];
        task->offset[picks] = target * stride;
        task->row[picks] = (int16_t)r;
        picks += (uint64_t)(target - low) < (uint64_t)width;
    }
    task->batch = batch;
    task->picks = picks;
}

static void call_kernel(const mesh_call *call, kgen_run data, kgen_picks picks, kgen_run value, int64_t n)
{
    const kgen_mesh_kernel *kernel = call->kernel;
    const int size = kernel->signature.itemsize[0];
    if (!picks.row && (n == 1 || call->run_is_outer)) {
        kernel->elements(data, picks, value, n);
    } else if (data.step == size && value.step == size) {
        if (call->streams && n * size >= STREAMED_PICK_BYTES)
            kgen_stream_rows(value, data.data, picks, n * size);
        else
            kernel->rows(data, picks, value, n);
    } else {
        for (int64_t part = call->run_is_outer ? RUN_PART : n; n > 0; n -= part) {
            kernel->strided(data, picks, value, kgen_min(n, part));
            data.data += part * data.step;
            value.data += part * value.step;
        }
    }
}

static void move_block(mesh_task *task, char *data, char *value)
{
    const mesh_call *call = task->call;
    const mesh_axis *picked = &call->axis[call->loops], *run = picked + 1;
    const kgen_picks picks = {task->offset, splits_targets(call, call->loops) ? task->row : NULL, task->picks};
    const kgen_format format = call->value->format;
    const int size = call->kernel->signature.itemsize[0];
    int64_t low, high;
    positions_of(task, call->loops + 1, &low, &high);
    for (int64_t i = low, n; i < high; i += n) {
        const kgen_run from_data = {data + i * run->data_stride, run->data_stride, 0};
        char *corner = value + task->first * picked->value_stride + i * run->value_stride;
        if (kgen_is_plain(format)) {
            n = high - low;
            call_kernel(call, from_data, picks, (kgen_run){corner, run->value_stride, picked->value_stride}, n);
            continue;
        }
        n = kgen_min(high - i, BLOCK / task->count);
        kgen_box box;
        box.ndim = 2;
        box.side[0] = (kgen_side){task->count, picked->value_stride, n};
        box.side[1] = (kgen_side){n, run->value_stride, 1};
        if (call->kernel->writes)
            kgen_pack(task->buffer, corner, &box, format, size, task->spare);
        call_kernel(call, from_data, picks, (kgen_run){task->buffer, size, n * size}, n);
        if (!call->kernel->writes)
            kgen_unpack(corner, task->buffer, &box, format, size, task->spare);
    }
}

static void loop(mesh_task *task, int d, char *data, char *value, int64_t batch)
{
    const mesh_call *call = task->call;
    if (d == call->loops) {
        pick(task, batch);
        move_block(task, data, value);
        return;
    }
    const mesh_axis *axis = &call->axis[d];
    int64_t low, high, targets[64];
    positions_of(task, d, &low, &high);
    for (int64_t i = low; i < high; i++) {
        if (axis->index.data && (i - low) % 64 == 0)
            kgen_read_targets(targets, &axis->index, batch, i, kgen_min(64, high - i), axis->data_extent, 1);
        const int64_t target = axis->index.data ? targets[(i - low) % 64] : i;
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
    const int64_t share = kgen_round_up(kgen_ceil_div(extent, call->tasks), extent > 256 * call->tasks ? 64 : 1);
    const int64_t run = call->run_is_outer ? 1 : call->axis[call->loops + 1].extent;
    const int64_t block = kgen_is_plain(call->value->format) ? BLOCK : kgen_max(1, BLOCK / run);
    mesh_task task;
    task.call = call;
    task.low = kgen_min(extent, number * share);
    task.high = kgen_min(extent, task.low + share);
    int64_t end;
    for (positions_of(&task, call->loops, &task.first, &end); task.first < end; task.first += task.count) {
        task.count = kgen_min(block, end - task.first);
        task.batch = -1;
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

static bool last_is_whole(const mesh_call *call)
{
    return call->loops && !call->axis[call->loops - 1].index.data && !call->axis[call->loops - 1].is_batch;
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
        mesh_axis next = {value->shape[d], value->strides[d], data->shape[d], data->strides[d], indices[d],
                          batched && d == 0};
        const mesh_axis *last = last_is_whole(call) ? &call->axis[call->loops - 1] : NULL;
        if (last && !next.index.data && last->data_stride == next.data_stride * next.extent
            && last->value_stride == next.value_stride * next.extent)
            next.extent = next.data_extent = next.extent * take_axis(call, call->loops - 1).extent;
        if (next.extent > 1 || next.index.data)
            call->axis[call->loops++] = next;
    }

    mesh_axis picked = {.extent = 1, .data_extent = 1}, run = picked;
    call->run_is_outer = !last_is_whole(call);
    if (!call->run_is_outer)
        run = take_axis(call, call->loops - 1);
    for (int d = call->loops - 1; d >= 0 && !picked.index.data; d--)
        if (call->axis[d].index.data)
            picked = take_axis(call, d);
    if (call->run_is_outer && last_is_whole(call))
        run = take_axis(call, call->loops - 1);
    call->axis[call->loops] = picked;
    call->axis[call->loops + 1] = run;
}

// Whether picks are dense in rows so long that only one at a time stays in the cache.
static bool has_long_rows(const mesh_call *call, int threads)
{
    const mesh_axis *picked = &call->axis[call->loops], *run = picked + 1;
    const int64_t bytes = picked->data_extent * kgen_max(picked->data_stride, -picked->data_stride);
    return call->run_is_outer && run->extent >= 2 * threads && bytes >= LONG_ROW_BYTES && picked->extent >= bytes / 64;
}

// The outermost axis that is long enough to share evenly, or else the longest.
static void choose_split(mesh_call *call, int threads)
{
    const int picked = call->loops, run = picked + 1;
    const int64_t run_bytes = call->axis[run].extent * call->kernel->signature.itemsize[0];
    int64_t longest = 0;
    call->split = run;
    if (has_long_rows(call, threads)) {
        call->tasks = call->axis[run].extent;
        return;
    }
    for (int i = 0; i <= run && longest < 8 * threads; i++) {
        const int d = i >= picked && call->run_is_outer ? picked + run - i : i;
        const bool too_fine = d == run && !call->run_is_outer && run_bytes < 256 * threads;
        if (!too_fine && call->axis[d].extent > longest)
            call->split = d, longest = call->axis[d].extent;
    }
    const bool by_targets = call->kernel->writes && call->axis[call->split].index.data;
    // Threads that share out single elements each read all the indices, which pays only where those miss the cache.
    const mesh_axis *split = &call->axis[call->split];
    const bool is_cached = split->data_extent * kgen_max(split->data_stride, -split->data_stride) < CACHED_TABLE_BYTES;
    const bool is_wasted = by_targets && is_cached && call->split == picked && call->axis[run].extent == 1;
    call->tasks = longest <= 1 || threads == 1 || is_wasted ? 1 : by_targets ? threads : 4 * threads;
}

kgen_status kgen_mesh(const kgen_mesh_kernel *kernel, const kgen_array *data, const kgen_array *value,
                      const kgen_index *indices)
{
    double size = 1;
    for (int d = 0; d < data->ndim; d++) {
        if (indices[d].data && !kgen_indices_in_range(&indices[d], value->shape[0], value->shape[d], data->shape[d]))
            return KGEN_BAD_INDEX;
        size *= (double)value->shape[d];
    }
    if (size == 0)
        return KGEN_OK;
    mesh_call call;
    call.kernel = kernel;
    call.data = data;
    call.value = value;
    call.streams = !kernel->writes && kgen_is_plain(value->format)
                   && size * kernel->signature.itemsize[0] >= STREAMED_BYTES;
    arrange_axes(&call, indices);
    const double moves = call.run_is_outer ? size : size / (double)call.axis[call.loops + 1].extent;
    const int threads = kgen_threads_for(INT64_MAX, 6 * moves + size * kernel->signature.itemsize[0] / 8);
    choose_split(&call, threads);
    kgen_parallel_for(call.tasks, (int)kgen_min(threads, call.tasks), run_task, &call);
    return KGEN_OK;
}
