#include "sequence.h"

#include <stdlib.h>

#include "tiles.h"

typedef struct {
    char *data;
    int64_t strides[KGEN_MAX_AXES];  // 0 where it is broadcast
} placed;

typedef struct {
    const kgen_sequence *sequence;
    int ndim;
    uint64_t axes;
    const int64_t *whole;
    int64_t folded[KGEN_MAX_AXES], length;
    placed *slot;
} sequence_call;

static bool has_axis(const sequence_call *call, int kind, int d)
{
    return kind == KGEN_WHOLE || kind == (call->axes >> d & 1 ? KGEN_POSITIONS : KGEN_FOLDED);
}

// Lines an operand up with the call's axes, if it fits them.
static bool place_operand(sequence_call *call, int k, const kgen_array *array)
{
    const int kind = call->sequence->slots[k].kind;
    const bool lacks_axes = kind == KGEN_FOLDED && array->ndim < call->ndim, is_input = k < call->sequence->inputs;
    int own = array->ndim;
    for (int d = call->ndim - 1; d >= 0; d--) {
        const bool is_given = own > 0 && (!lacks_axes || has_axis(call, kind, d));
        const int64_t extent = is_given ? array->shape[--own] : 1;
        if (extent != (kind == KGEN_WHOLE ? call->whole : call->folded)[d] && !(is_input && extent == 1))
            return false;
        call->slot[k].strides[d] = extent == 1 ? 0 : array->strides[own];
    }
    call->slot[k].data = array->data;
    return own == 0;
}

// Gives the bytes that they take, or -1 if those are too many. With a null `block` they have no memory yet.
static int64_t place_temporaries(sequence_call *call, char *block)
{
    const kgen_sequence *sequence = call->sequence;
    int64_t used = 0;
    for (int k = sequence->inputs + sequence->outputs; k < sequence->count; k++) {
        const int kind = sequence->slots[k].kind;
        int64_t bytes = sequence->slots[k].itemsize;
        for (int d = call->ndim - 1; d >= 0; d--) {
            call->slot[k].strides[d] = has_axis(call, kind, d) ? bytes : 0;
            if (has_axis(call, kind, d) && __builtin_mul_overflow(bytes, call->whole[d], &bytes))
                return -1;
        }
        call->slot[k].data = block ? block + used : call->slot[0].data;
        for (int64_t i = 0; block && kind >= KGEN_LENGTH && i < bytes / 8; i++)
            ((int64_t *)call->slot[k].data)[i] = kind == KGEN_LENGTH ? call->length : i;
        if (bytes > INT64_MAX / 4 || (used += kgen_round_up(bytes, 64)) > INT64_MAX / 4)
            return -1;
    }
    return used;
}

static kgen_status run_step(const sequence_call *call, const kgen_step *step, kgen_workspace *workspace)
{
    const kgen_signature *signature = step->map ? &step->map->signature : &step->fold->signature;
    const bool is_whole = call->sequence->slots[step->slot[signature->inputs]].kind == KGEN_WHOLE;
    kgen_array arrays[KGEN_MAX_OPERANDS];
    for (int k = 0; k < signature->inputs + signature->outputs; k++) {
        const placed *slot = &call->slot[step->slot[k]];
        const int64_t *shape = is_whole || (step->fold && k < signature->inputs) ? call->whole : call->folded;
        arrays[k] = (kgen_array){slot->data, call->ndim, shape, slot->strides, {NULL, false}};
    }
    if (step->fold && step->fold->short_positions && call->length > INT32_MAX)
        return KGEN_NO_KERNEL;
    return step->map ? kgen_map(step->map, arrays, workspace) : kgen_fold(step->fold, arrays, call->axes, workspace);
}

// For a workspace that only asks, it ends up with the most that a step needs.
static kgen_status run_steps(const sequence_call *call, kgen_workspace *workspace)
{
    for (const kgen_step *step = call->sequence->steps; step->map || step->fold; step++) {
        kgen_workspace own = workspace ? *workspace : (kgen_workspace){NULL, 0};
        const kgen_status status = run_step(call, step, workspace ? &own : NULL);
        if (status != KGEN_OK)
            return status;
        if (kgen_only_asks(workspace) && own.size > workspace->size)
            workspace->size = own.size;
    }
    return KGEN_OK;
}

kgen_status kgen_run_sequence(const kgen_sequence *sequence, const kgen_array *arrays, uint64_t axes,
                              kgen_workspace *workspace)
{
    const kgen_array *out = &arrays[sequence->inputs];
    placed slots[sequence->count];
    sequence_call call = {sequence, out->ndim, axes, out->shape, {0}, 1, slots};
    bool is_empty = false;
    for (int d = 0; d < out->ndim; d++) {
        call.folded[d] = axes >> d & 1 ? 1 : out->shape[d];
        call.length *= axes >> d & 1 ? out->shape[d] : 1;
        is_empty |= !out->shape[d];
    }
    for (int k = 0; k < sequence->inputs + sequence->outputs; k++)
        if (!place_operand(&call, k, &arrays[k]) || (k >= sequence->inputs && arrays[k].ndim != out->ndim))
            return KGEN_BAD_SHAPE;
    if (is_empty)
        return KGEN_OK;

    const int64_t bytes = place_temporaries(&call, NULL);
    kgen_workspace scratch = {NULL, 1};
    kgen_status status = bytes < 0 ? KGEN_NO_MEMORY : workspace ? run_steps(&call, &scratch) : KGEN_OK;
    const size_t needed = 64 + (size_t)bytes + scratch.size;
    if (status == KGEN_OK && kgen_only_asks(workspace))
        workspace->size = needed;
    if (status != KGEN_OK || kgen_only_asks(workspace))
        return status;
    if (workspace && workspace->size < needed)
        return KGEN_SMALL_WORKSPACE;
    char *memory = workspace ? workspace->data : malloc(needed);
    if (!memory)
        return KGEN_NO_MEMORY;
    char *block = memory + -(uintptr_t)memory % 64;
    place_temporaries(&call, block);
    scratch.data = block + bytes;
    status = run_steps(&call, workspace ? &scratch : NULL);
    if (!workspace)
        free(memory);
    return status;
}
