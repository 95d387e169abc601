// Runs a map kernel over arrays of any layout.
#include "pool.h"
#include "tiles.h"

typedef struct {
    const kgen_map_kernel *kernel;
    kgen_tiling tiling;
    kgen_group rows, along;
    bool streams, is_strided, is_interleaved;
    char *scratch;
} map_call;

static void run_tile(void *context, int64_t task, int worker)
{
    const map_call *call = context;
    const kgen_map_kernel *kernel = call->kernel;
    char *scratch = call->scratch ? call->scratch + worker * call->tiling.scratch_bytes : NULL;
    kgen_piece rows, along;
    kgen_run run[KGEN_MAX_OPERANDS];
    const int64_t row_piece = call->rows.pieces > 1 ? task / call->along.pieces : 0;
    kgen_find_piece(&call->rows, row_piece, &rows);
    kgen_find_piece(&call->along, task - row_piece * call->along.pieces, &along);
    kgen_fetch(&call->tiling, scratch, &rows, &along, run);
    if (call->is_interleaved) {
        kernel->interleaved.run(run, rows.size, along.size);
    } else if (call->is_strided) {
        for (int64_t row = 0; row < rows.size; row++) {
            kernel->strided(run, along.size);
            for (int k = 0; k < call->tiling.operands; k++)
                run[k].data += run[k].row_step;
        }
    } else {
        kernel->broadcast(run, rows.size, along.size, call->streams);
    }
    kgen_commit(&call->tiling, scratch, &rows, &along);
}

// An axis other than the last along which some input is contiguous, or -1.
static int transposed_axis(const kgen_group *all, const kgen_signature *signature)
{
    for (int k = 0; k < signature->inputs; k++)
        for (int d = 0; d < all->ndim - 1 && kgen_last_axis(all)->stride[k] != 0; d++)
            if (2 * kgen_distance(&all->axis[d], k) < kgen_distance(kgen_last_axis(all), k))
                return d;
    return -1;
}

static void cut_tiles(map_call *call, int64_t elements, int64_t row_length)
{
    kgen_cut(&call->along, row_length, INT64_MAX);
    kgen_cut(&call->rows, kgen_max(1, elements / call->along.largest), ENOUGH_ROWS);
}

static bool suits_interleaved(const map_call *call)
{
    const kgen_map_kernel *kernel = call->kernel;
    const kgen_axis *row = kgen_last_axis(&call->rows);
    bool suits = kernel->interleaved.run && row->extent >= kernel->signature.lanes;
    for (int k = 0; suits && k < call->tiling.operands; k++) {
        const int64_t size = kernel->signature.itemsize[k], step = row->stride[k];
        const bool is_spaced = kernel->interleaved.inputs >> k & 1;
        suits = is_spaced ? step == kernel->interleaved.spacing * size : step == size || !step;
        suits &= kgen_is_plain(call->tiling.arrays[k].format);
    }
    return suits;
}

static void plan_tiles(map_call *call)
{
    const kgen_signature *signature = &call->kernel->signature;
    kgen_tiling *tiling = &call->tiling;
    kgen_group *all = &call->rows;
    const int last = all->ndim - 1;
    bool short_rows = all->axis[last].extent < SHORT_ROW_VECTORS * signature->lanes;
    if (last > 0 && all->axis[last].extent >= signature->lanes) {
        const kgen_axis *row = &all->axis[last], *outer = row - 1;
        int with_gaps = 0;  // such operands have to be staged, and a scalar for each row is slow to stage
        for (int k = 0; k < tiling->operands; k++) {
            with_gaps += outer->stride[k] && outer->stride[k] != row->stride[k] * row->extent;
            short_rows &= row->stride[k] != 0;
        }
        short_rows &= 2 * with_gaps <= tiling->operands;
    }
    call->is_interleaved = suits_interleaved(call);
    short_rows &= !call->is_interleaved;
    const int across = short_rows || call->is_interleaved ? -1 : transposed_axis(all, signature);
    if (across >= 0)
        kgen_move_axis(all, across, last - 1);
    call->along = kgen_split(all, short_rows ? 0 : last);
    tiling->rows = &call->rows;
    tiling->along = &call->along;

    const int64_t direct = kgen_elements_in(signature, MAP_TILE_BYTES);
    const int64_t staged = kgen_elements_in(signature, STAGED_TILE_BYTES);
    if (across >= 0) {
        const int64_t length = kgen_elements_in(signature, TRANSPOSED_ROW_BYTES);
        cut_tiles(call, length * TRANSPOSED_ROWS, length);
        kgen_plan_access(tiling, KGEN_OR_SCALAR, 0);
    } else {
        cut_tiles(call, direct, direct);
        if (kgen_plan_access(tiling, KGEN_ANY_STEP, call->is_interleaved * signature->lanes)) {
            call->is_interleaved = false;
            cut_tiles(call, staged, staged);
            kgen_plan_access(tiling, KGEN_OR_SCALAR, 0);
        }
    }
    kgen_plan_scratch(tiling, 0);

    call->is_strided = false;
    for (int k = 0; k < tiling->operands; k++)
        call->is_strided |= tiling->access[k].step && tiling->access[k].step != signature->itemsize[k];
}

// An output that won't stay in the caches is better written past them, unread. That takes aligned
// elements, and long rows of whole cache lines.
static bool should_stream(const map_call *call)
{
    const kgen_tiling *tiling = &call->tiling;
    const int out = tiling->signature->inputs, size = tiling->signature->itemsize[out];
    uintptr_t misalignment = (uintptr_t)tiling->data[out];
    for (int d = 0; d < call->rows.ndim; d++)
        misalignment |= call->rows.axis[d].stride[out];
    bool apart = true;
    int64_t read = 0;  // bytes for each element; narrow inputs leave the output more of the caches
    for (int k = 0; k < out; k++) {
        apart &= tiling->data[k] != tiling->data[out];
        read += tiling->access[k].step ? tiling->signature->itemsize[k] : 0;
    }
    return call->rows.size * call->along.size * (size + kgen_min(read, size)) >= 2 * STREAMED_BYTES
           && call->along.largest * size >= STREAMED_ROW_BYTES
           && !tiling->access[out].staged && misalignment % size == 0 && apart;
}

// The commonest small call needs no plan: single numbers and C-ordered arrays of one shape, apart or the very same.
static bool run_at_once(const kgen_map_kernel *kernel, const kgen_array *arrays)
{
    const kgen_signature *signature = &kernel->signature;
    const kgen_array *out = &arrays[signature->inputs];
    kgen_run run[KGEN_MAX_OPERANDS];
    int64_t n = 0;
    for (int k = 0; k < signature->inputs + signature->outputs; k++) {
        const kgen_array *array = &arrays[k];
        const int size = signature->itemsize[k];
        const bool is_number = k < signature->inputs && !array->ndim && out->ndim;
        if ((array->ndim != out->ndim && !is_number) || !kgen_is_plain(array->format))
            return false;
        n = 1;
        for (int d = array->ndim - 1; d >= 0; n *= array->shape[d--])
            if (array->shape[d] != out->shape[d] || array->strides[d] != n * size)
                return false;
        if (n > FEW_ELEMENTS)
            return false;
        for (int other = 0; k >= signature->inputs && other < k; other++) {
            const intptr_t gap = (intptr_t)run[other].data - (intptr_t)array->data;
            const bool is_in_place = !gap && run[other].step == size && other < signature->inputs;
            if (-kgen_max(n * run[other].step, signature->itemsize[other]) < gap && gap < n * size && !is_in_place)
                return false;
        }
        run[k] = (kgen_run){array->data, is_number ? 0 : size, 0};
    }
    if (n)
        kernel->contiguous(run, n);
    return true;
}

static kgen_status run_tiles(const kgen_map_kernel *kernel, const kgen_array *arrays, kgen_workspace *workspace, bool alone)
{
    const kgen_signature *signature = &kernel->signature;
    const kgen_array *out = &arrays[signature->inputs];
    kgen_axis storage[KGEN_MAX_AXES + 2];
    map_call call;
    call.kernel = kernel;
    call.rows = kgen_collect(storage, signature, arrays, out->ndim, out->shape, UINT64_MAX, 0);
    if (call.rows.size == 0)
        return KGEN_OK;
    kgen_start_tiling(&call.tiling, signature, arrays);
    kgen_follow(&call.rows, signature->inputs, call.tiling.data);
    kgen_merge(&call.rows);
    plan_tiles(&call);
    const bool can_stage = KGEN_IS_BUILT(kgen_pack) && KGEN_IS_BUILT(kgen_unpack) && KGEN_IS_BUILT(kgen_has_transposer);
    if (call.tiling.stages && !can_stage)
        return KGEN_NOT_BUILT;
    if (!alone && kgen_lacks_transposer(&call.tiling))
        return KGEN_NO_TRANSPOSER;
    call.streams = !alone && !call.is_interleaved && should_stream(&call);

    const int64_t tasks = call.rows.pieces * call.along.pieces;
    const int threads = alone ? 1 : kgen_plan_threads(&call.tiling, tasks, workspace);
    const bool has_scratch = call.tiling.stages || kgen_only_asks(workspace);
    call.scratch = has_scratch ? kgen_take_scratch(&call.tiling, threads, 0, workspace) : NULL;
    if (has_scratch && !call.scratch)
        return kgen_no_scratch(workspace);
    kgen_parallel_for(tasks, threads, run_tile, &call);
    kgen_free_scratch(call.scratch, workspace);
    return KGEN_OK;
}

kgen_status kgen_map(const kgen_map_kernel *kernel, const kgen_array *arrays, kgen_workspace *workspace)
{
    const kgen_signature *signature = &kernel->signature;
    if (!kgen_only_asks(workspace) && run_at_once(kernel, arrays))
        return KGEN_OK;
    for (int k = 0; k < signature->inputs + signature->outputs; k++)
        if (!kgen_broadcasts(&arrays[k], &arrays[signature->inputs], k >= signature->inputs))
            return KGEN_BAD_SHAPE;
    if (!kgen_only_asks(workspace) && kgen_overlaps(signature, arrays, true))
        return KGEN_OVERLAP;
    return run_tiles(kernel, arrays, workspace, false);
}

kgen_status kgen_map_alone(const kgen_map_kernel *kernel, const kgen_array *arrays)
{
    return run_at_once(kernel, arrays) ? KGEN_OK : run_tiles(kernel, arrays, NULL, true);
}
