// Runs a map whose output is among its inputs, shifted: a stencil in place, as in `u[1:-1] = u[:-2] + u[2:]`.
//
// Each thread goes through a band of the outermost axis in slabs. A slab's results wait in a buffer until the next
// slab has read the old values. The rows at a band's two ends, which other bands read, wait until all are done.
#include <stdlib.h>
#include <string.h>

#include "layout.h"
#include "pool.h"

enum { BUFFERS = 3 };  // for each band

typedef struct {
    const kgen_map_kernel *kernel;
    const kgen_array *arrays, *out;
    int size, order[KGEN_MAX_AXES];  // the output's axes, from the outermost in memory
    int64_t halo, rows, slabs, bands, slab_bytes;  // the first two count rows: how far a shift reaches, and a slab's
    int64_t pitch[KGEN_MAX_AXES];  // of a buffer's axes, in bytes
    char *buffers;
    _Atomic kgen_status status;
} shifted_call;

static int64_t distance(const kgen_array *array, int axis)
{
    return array->shape[axis] > 1 ? kgen_max(array->strides[axis], -array->strides[axis]) : 0;
}

static int64_t first_slab(const shifted_call *call, int64_t band) { return call->slabs * band / call->bands; }

static int64_t rows_of(const shifted_call *call, int64_t slab)
{
    return kgen_min(call->rows, call->out->shape[call->order[0]] - slab * call->rows);
}

static char *buffer_of(const shifted_call *call, int64_t band, int64_t slab)
{
    const int64_t place = slab == first_slab(call, band) ? 0 : 1 + slab % 2;
    return call->buffers + (BUFFERS * band + place) * call->slab_bytes;
}

static void compute(shifted_call *call, int64_t band, int64_t slab)
{
    const int inputs = call->kernel->signature.inputs, ndim = call->out->ndim;
    int64_t shapes[inputs + 1][ndim];
    kgen_array arrays[inputs + 1];
    for (int k = 0; k <= inputs; k++) {
        kgen_array *array = &arrays[k];
        *array = call->arrays[k];
        const int axis = call->order[0] - (ndim - array->ndim);
        if (axis >= 0 && array->shape[axis] != 1) {
            array->shape = memcpy(shapes[k], array->shape, array->ndim * sizeof(int64_t));
            shapes[k][axis] = rows_of(call, slab);
            array->data += slab * call->rows * array->strides[axis];
        }
    }
    arrays[inputs].data = buffer_of(call, band, slab);
    arrays[inputs].strides = call->pitch;
    if (kgen_map_alone(call->kernel, arrays) != KGEN_OK)
        call->status = KGEN_NO_MEMORY;
}

// Writes a slab's rows from `from` up to `to`.
static void commit(const shifted_call *call, int64_t band, int64_t slab, int64_t from, int64_t to)
{
    const kgen_array *out = call->out;
    const int outer = call->order[0];
    if (from >= to || call->status != KGEN_OK)
        return;
    kgen_box box;
    box.ndim = out->ndim;
    for (int d = 0; d < out->ndim; d++) {
        const int axis = call->order[d];
        box.side[d] = (kgen_side){d ? out->shape[axis] : to - from, out->strides[axis], call->pitch[axis] / call->size};
    }
    char *first = out->data + (slab * call->rows + from) * out->strides[outer];
    kgen_unpack(first, buffer_of(call, band, slab) + from * call->pitch[outer], &box, out->format, call->size, NULL);
}

static void run_band(void *context, int64_t band, int worker)
{
    (void)worker;
    const shifted_call *call = context;
    const int64_t first = first_slab(call, band), last = first_slab(call, band + 1) - 1;
    for (int64_t slab = first; slab <= last + 1; slab++) {
        if (slab <= last)
            compute(context, band, slab);
        const int64_t head = slab - 1 == first && band ? call->halo : 0;
        const int64_t tail = slab - 1 == last && band + 1 < call->bands ? call->halo : 0;
        if (slab > first)
            commit(call, band, slab - 1, head, rows_of(call, slab - 1) - tail);
    }
}

// How many rows away an input may meet the output, or -1 if it is no shifted copy of that.
static int64_t halo_of(const shifted_call *call)
{
    const kgen_signature *signature = &call->kernel->signature;
    int64_t halo = 0, row_span = call->size;
    for (int d = 1; d < call->out->ndim; d++)
        row_span += (call->out->shape[call->order[d]] - 1) * distance(call->out, call->order[d]);
    for (int k = 0; k < signature->inputs; k++) {
        const kgen_array *array = &call->arrays[k];
        const int size = kgen_stored_size(array->format, signature->itemsize[k], false);
        if (!kgen_may_meet(array, size, call->out, call->size))
            continue;
        if (size != call->size || !kgen_is_alike(array, call->out))
            return -1;
        const int64_t shift = (intptr_t)array->data - (intptr_t)call->out->data;
        halo = kgen_max(halo, (kgen_max(shift, -shift) + row_span - 1) / distance(call->out, call->order[0]));
    }
    return halo;
}

kgen_status kgen_map_shifted(const kgen_map_kernel *kernel, const kgen_array *arrays)
{
    const kgen_signature *signature = &kernel->signature;
    const kgen_array *out = &arrays[signature->inputs];
    shifted_call call = {.kernel = kernel, .arrays = arrays, .out = out, .size = signature->itemsize[signature->inputs]};
    if (signature->outputs > 1 || !out->ndim || !kgen_is_plain(out->format) || kgen_overlaps_itself(out, call.size))
        return KGEN_OVERLAP;
    for (int axis = 0; axis < out->ndim; axis++) {
        int place = axis;
        for (; place && distance(out, call.order[place - 1]) < distance(out, axis); place--)
            call.order[place] = call.order[place - 1];
        call.order[place] = axis;
    }
    const int outer = call.order[0];
    call.halo = distance(out, outer) ? halo_of(&call) : -1;
    if (call.halo < 0)
        return KGEN_OVERLAP;

    int64_t bytes = call.size;
    for (int d = out->ndim - 1; d >= 0; bytes *= out->shape[call.order[d--]])
        call.pitch[call.order[d]] = bytes;
    call.rows = kgen_min(out->shape[outer], kgen_max(call.halo, kgen_ceil_div(SLAB_BYTES, call.pitch[outer])));
    call.slabs = kgen_ceil_div(out->shape[outer], call.rows);
    call.slab_bytes = kgen_round_up(call.rows * call.pitch[outer], 64);
    const double work = (double)(signature->cost + 2 * signature->inputs + 4) / signature->lanes * (bytes / call.size);
    call.bands = kgen_threads_for(call.slabs / 2, work);
    char *block = malloc((call.slabs > 1 ? BUFFERS * call.bands : 1) * call.slab_bytes + 64);
    if (!block)
        return KGEN_NO_MEMORY;
    call.buffers = block + -(uintptr_t)block % 64;
    kgen_parallel_for(call.bands, (int)call.bands, run_band, &call);
    for (int64_t band = 1; band < call.bands; band++) {
        const int64_t slab = first_slab(&call, band);
        commit(&call, band - 1, slab - 1, call.rows - call.halo, call.rows);
        commit(&call, band, slab, 0, call.halo);
    }
    free(block);
    return call.status;
}
