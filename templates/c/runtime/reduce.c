// Runs a reduce kernel. A long B is cut into chunks that threads fold apart, merged in order.
#include <string.h>

#include "fold.h"
#include "pool.h"

typedef struct {
    kgen_folding *fold;
    int64_t chunks;
    char *scratch;
    char *chunk_states;     // for each piece of slots and each chunk
    int64_t own_states;     // where these start in a worker's scratch
    int64_t results_bytes;  // of the buffer that follows them, and of the spare one after that
} reduce_call;

// `finish` spills past its last vector, so that one never goes straight to the output.
static int64_t write_in_place(const reduce_call *call, const kgen_piece *slots, const char *states, char **out)
{
    const kgen_folding *fold = call->fold;
    const kgen_signature *signature = &fold->kernel->signature;
    for (int j = 0, k = signature->inputs; j < signature->outputs; j++, k++) {
        if (kgen_even_stride(&fold->slots, k) != signature->itemsize[k]
            || !kgen_is_plain(fold->tiling.arrays[k].format))
            return 0;
        out[j] = fold->tiling.data[k] + slots->offset[k];
    }
    const int64_t vectors = kgen_max(0, slots->size / signature->lanes - 1);
    fold->kernel->finish(states, vectors, fold->range.size, out);
    return vectors;
}

static void write_results(const reduce_call *call, char *scratch, const kgen_piece *slots, const char *states)
{
    const kgen_folding *fold = call->fold;
    const kgen_fold_kernel *kernel = fold->kernel;
    const int lanes = kernel->signature.lanes, inputs = kernel->signature.inputs, outputs = kernel->signature.outputs;
    const uint8_t *size = kernel->signature.itemsize + inputs;
    char *results = scratch + call->own_states + fold->state_bytes, *out[KGEN_MAX_OPERANDS];
    const int64_t written = write_in_place(call, slots, states, out), left = slots->size - written * lanes;
    states += written * kernel->state_bytes;
    for (int j = 0; j < outputs; j++)
        out[j] = results + j * call->results_bytes;

    const int64_t whole = left / lanes;
    kernel->finish(states, whole, fold->range.size, out);
    if (whole * lanes < left) {
        for (int j = 0; j < outputs; j++)
            out[j] += (fold->by_rows ? whole * lanes : kgen_max(0, left - lanes)) * size[j];
        kernel->finish(states + whole * kernel->state_bytes, 1, fold->range.size, out);
    }

    for (int j = 0, k = inputs; j < outputs; j++, k++) {
        char *buffer = results + j * call->results_bytes;
        if (written)
            memcpy(fold->tiling.data[k] + slots->offset[k] + written * lanes * size[j], buffer, left * size[j]);
        else
            kgen_move_slots(fold, slots, k, buffer, results + outputs * call->results_bytes);
    }
}

static void fold_chunk(void *context, int64_t task, int worker)
{
    const reduce_call *call = context;
    const kgen_folding *fold = call->fold;
    char *scratch = call->scratch + worker * fold->tiling.scratch_bytes;
    char *states = call->chunks > 1 ? call->chunk_states + task * fold->state_bytes : scratch + call->own_states;
    const int64_t chunk = task % call->chunks, first = fold->range.pieces * chunk / call->chunks;
    kgen_piece slots, range;
    kgen_tile tile;
    kgen_find_piece(&fold->slots, task / call->chunks, &slots);
    if (fold->range.size == 0)
        fold->kernel->start(states, kgen_ceil_div(slots.size, fold->kernel->signature.lanes));
    for (int64_t piece = first; piece < fold->range.pieces * (chunk + 1) / call->chunks; piece++) {
        kgen_find_piece(&fold->range, piece, &range);
        kgen_fetch_fold(fold, scratch, &slots, &range, &tile);
        tile.fresh = piece == first;
        fold->variant.fold(&tile, states);
    }
    if (call->chunks == 1)
        write_results(call, scratch, &slots, states);
}

static void merge_chunks(const reduce_call *call)
{
    const kgen_folding *fold = call->fold;
    for (int64_t piece = 0; piece < fold->slots.pieces; piece++) {
        char *states = call->chunk_states + piece * call->chunks * fold->state_bytes;
        kgen_piece slots;
        kgen_find_piece(&fold->slots, piece, &slots);
        const int64_t vectors = kgen_ceil_div(slots.size, fold->kernel->signature.lanes);
        for (int64_t chunk = 1; chunk < call->chunks; chunk++)
            fold->kernel->merge(states, states + chunk * fold->state_bytes, vectors);
        write_results(call, call->scratch, &slots, states);
    }
}

kgen_status kgen_reduce(kgen_folding *fold, kgen_workspace *workspace)
{
    const kgen_fold_kernel *kernel = fold->kernel;
    const kgen_signature *signature = &kernel->signature;
    reduce_call call = {.fold = fold};
    kgen_plan_fold(fold);
    const kgen_status lack = kgen_fold_lacks(fold);
    if (lack != KGEN_OK)
        return lack;

    call.chunks = kgen_needs_split(fold, FEW_REDUCED_PIECES) ? kgen_min(MAX_CHUNKS, fold->range.pieces) : 1;
    if (call.chunks > 1) {
        const int64_t row_bytes = fold->range.size * signature->itemsize[0] * signature->inputs;
        const int64_t slot_bytes = kernel->state_bytes / signature->lanes;
        call.chunks = kgen_max(1, kgen_min(call.chunks, row_bytes / (CHUNK_TO_STATE * slot_bytes)));
    }
    call.results_bytes = (fold->vectors + 1) * signature->lanes * 8;
    call.own_states = kgen_plan_scratch(&fold->tiling,
                                        fold->state_bytes + (signature->outputs + 1) * call.results_bytes);
    const int64_t tasks = fold->slots.pieces * call.chunks;
    const int threads = kgen_plan_threads(&fold->tiling, tasks, workspace);
    const int64_t shared_bytes = call.chunks > 1 ? tasks * fold->state_bytes : 0;
    call.scratch = kgen_take_scratch(&fold->tiling, threads, shared_bytes, workspace);
    if (!call.scratch)
        return kgen_no_scratch(workspace);
    call.chunk_states = call.scratch + threads * fold->tiling.scratch_bytes;

    kgen_parallel_for(tasks, threads, fold_chunk, &call);
    if (call.chunks > 1)
        merge_chunks(&call);
    kgen_free_scratch(call.scratch, workspace);
    return KGEN_OK;
}

enum { AT_ONCE_BYTES = 1024 };  // of a state

int64_t kgen_size_at_once(const kgen_fold_kernel *kernel, const kgen_array *arrays, uint64_t axes)
{
    const kgen_signature *signature = &kernel->signature;
    const kgen_array *x = &arrays[0];
    if (signature->inputs != 1 || signature->outputs != 1 || kernel->state_bytes > AT_ONCE_BYTES
        || !kgen_is_plain(x->format) || !kgen_is_plain(arrays[1].format))
        return 0;
    int64_t n = 1;
    for (int d = x->ndim - 1; d >= 0; n *= x->shape[d--])
        if (x->shape[d] != 1 && (!(axes >> d & 1) || x->strides[d] != n * signature->itemsize[0]))
            return 0;
    return n < signature->lanes || n > FEW_ELEMENTS ? 0 : n;
}

kgen_status kgen_reduce_at_once(const kgen_fold_kernel *kernel, const kgen_array *arrays, int64_t n)
{
    if (!KGEN_IS_BUILT(*kernel->rows.fold))
        return KGEN_NOT_BUILT;
    _Alignas(64) char state[AT_ONCE_BYTES], results[AT_ONCE_BYTES];
    kgen_tile tile;
    tile.run[0] = (kgen_run){arrays[0].data, kernel->signature.itemsize[0], 0};
    tile.slots = 1;
    tile.length = tile.count = n;
    tile.index = 0;
    tile.fresh = true;
    tile.outgrows_cache = false;
    kernel->rows.fold(&tile, state);
    kernel->finish(state, 1, n, (char *[]){results});
    memcpy(arrays[1].data, results, kernel->signature.itemsize[1]);
    return KGEN_OK;
}
