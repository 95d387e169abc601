// Runs a map whose output is among its inputs, shifted: a stencil in place, as in `u[1:-1] = u[:-2] + u[2:]`.
//
// Each thread goes through a band of the outermost axis in slabs. A slab's results wait in a buffer until the next
// slab has read the old values. Those of the first and the last slab wait until the other bands are done too.
#include <stdlib.h>

#include "layout.h"
#include "pool.h"

enum { SLAB_BYTES = 24 << 10, BUFFERS = 3, LEAST_SLABS = 4 };  // the last two are for each band

typedef struct {
    const kgen_map_kernel *kernel;
    const kgen_array *arrays, *out;
    int size, order[KGEN_MAX_AXES];  // the output's axes, from the outermost in memory
    int64_t rows, slabs, bands, slab_bytes;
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

static void commit(const shifted_call *call, int64_t band, int64_t slab)
{
    const kgen_array *out = call->out;
    kgen_box box;
    box.ndim = out->ndim;
    for (int d = 0; d < out->ndim; d++) {
        const int axis = call->order[d];
        const int64_t extent = d ? out->shape[axis] : rows_of(call, slab);
        box.side[d] = (kgen_side){extent, out->strides[axis], call->pitch[axis] / call->size};
    }
    char *first = out->data + slab * call->rows * out->strides[call->order[0]];
    if (call->status == KGEN_OK)
        kgen_unpack(first, buffer_of(call, band, slab), &box, out->format, call->size, NULL);
}

static void run_band(void *context, int64_t band, int worker)
{
    (void)worker;
    const int64_t first = first_slab(context, band), end = first_slab(context, band + 1);
    for (int64_t slab = first; slab < end; slab++) {
        compute(context, band, slab);
        if (slab - 1 > first)
            commit(context, band, slab - 1);
    }
}

// How many rows away an input may meet the output, or -1 if it is no shifted copy of that.
static int64_t halo_of(const shifted_call *call)
{
    const kgen_signature *signature = &call->kernel->signature;
    int64_t halo = 0;
    for (int k = 0; k < signature->inputs; k++) {
        const kgen_array *array = &call->arrays[k];
        const int size = kgen_stored_size(array->format, signature->itemsize[k], false);
        if (!kgen_may_meet(array, size, call->out, call->size))
            continue;
        if (size != call->size || !kgen_is_alike(array, call->out))
            return -1;
        const int64_t shift = (intptr_t)array->data - (intptr_t)call->out->data;
        halo = kgen_max(halo, kgen_max(shift, -shift) / distance(call->out, call->order[0]) + 1);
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
    const int64_t halo = distance(out, outer) ? halo_of(&call) : -1;
    if (halo < 0)
        return KGEN_OVERLAP;

    int64_t bytes = call.size;
    for (int d = out->ndim - 1; d >= 0; bytes *= out->shape[call.order[d--]])
        call.pitch[call.order[d]] = bytes;
    call.rows = kgen_min(out->shape[outer], kgen_max(halo, kgen_ceil_div(SLAB_BYTES, call.pitch[outer])));
    call.slabs = kgen_ceil_div(out->shape[outer], call.rows);
    call.slab_bytes = kgen_round_up(call.rows * call.pitch[outer], 64);
    const double work = (double)(signature->cost + 2 * signature->inputs + 4) / signature->lanes * (bytes / call.size);
    call.bands = kgen_threads_for(call.slabs / LEAST_SLABS, work);
    call.buffers = aligned_alloc(64, (call.slabs > 1 ? BUFFERS * call.bands : 1) * call.slab_bytes);
    if (!call.buffers)
        return KGEN_NO_MEMORY;
    kgen_parallel_for(call.bands, (int)call.bands, run_band, &call);
    for (int64_t band = 0; band < call.bands; band++) {
        const int64_t first = first_slab(&call, band), last = first_slab(&call, band + 1) - 1;
        commit(&call, band, first);
        if (last > first)
            commit(&call, band, last);
    }
    free(call.buffers);
    return call.status;
}
