// Runs a diag kernel, a band of rows at a time.
#include "copy.h"
#include "pool.h"

typedef struct {
    const kgen_diag_kernel *kernel;
    kgen_run x, diagonal, matrix;
    int64_t length, side;
} diag_call;

static void clear_band(void *context, int64_t task, int worker)
{
    const diag_call *call = context;
    kgen_run band = call->matrix;
    band.data = kgen_row(band, task * DIAGONAL_BAND);
    call->kernel->clear(band, kgen_min(DIAGONAL_BAND, call->side - task * DIAGONAL_BAND), call->side);
    (void)worker;
}

static void copy_band(void *context, int64_t task, int worker)
{
    const diag_call *call = context;
    kgen_run x = call->x, diagonal = call->diagonal;
    x.data += task * DIAGONAL_BAND * x.step;
    diagonal.data += task * DIAGONAL_BAND * diagonal.step;
    call->kernel->copy(diagonal, x, kgen_min(DIAGONAL_BAND, call->length - task * DIAGONAL_BAND));
    (void)worker;
}

static void for_bands(diag_call *call, int64_t rows, double work, kgen_task_fn *run)
{
    const int64_t bands = kgen_ceil_div(rows, DIAGONAL_BAND);
    kgen_parallel_for(bands, kgen_threads_for(bands, work), run, call);
}

kgen_status kgen_diag(const kgen_diag_kernel *kernel, const kgen_array *x, const kgen_array *diagonal,
                      const kgen_array *matrix)
{
    diag_call call = {
        .kernel = kernel,
        .x = {x->data, x->strides[0], 0},
        .diagonal = {diagonal->data, diagonal->strides[0], 0},
        .length = x->shape[0],
    };
    if (matrix) {
        const bool by_columns = matrix->strides[0] == kernel->signature.itemsize[0];
        call.matrix = (kgen_run){matrix->data, matrix->strides[!by_columns], matrix->strides[by_columns]};
        call.side = matrix->shape[0];
        for_bands(&call, call.side, (double)call.side * (double)call.side / 4, clear_band);
    }
    for_bands(&call, call.length, (double)call.length * DIAGONAL_WORK, copy_band);
    return KGEN_OK;
}
