// The entry points as Python calls them: built-in functions of a binding and a tuple of NumPy arrays.
//
// Reading the objects here is several times faster than taking each one apart in Python.
#include "python.h"

interpreter kgen_python;

// Gives the length of a tuple, and the fields of its second array, as they are read here.
void kgen_numpy_describe(const object *tuple, intptr_t *words)
{
    const numpy_fields *fields = FIELDS(ITEMS(tuple)[1]);
    words[0] = LENGTH(tuple);
    words[1] = (intptr_t)fields->data;
    words[2] = fields->ndim;
    words[3] = (intptr_t)fields->dtype;
    words[4] = fields->flags & WRITEABLE;
    words[5] = (intptr_t)TYPE(ITEMS(tuple)[1]);
}

static kgen_array array_of(const numpy_fields *fields, kgen_format format)
{
    return (kgen_array){fields->data, fields->ndim, fields->shape, fields->strides, format};
}

typedef kgen_status runner(const binding *bound, const kgen_array *arrays, const void *more);

// Runs on copies of the arrays' shapes and strides.
static kgen_status without_gil(runner *run, const binding *bound, kgen_array *arrays, int count, const void *more)
{
    int axes = 0;
    for (int k = 0; k < count; k++)
        axes += arrays[k].ndim;
    int64_t copies[2 * axes + 1], *next = copies;
    for (kgen_array *array = arrays; array < arrays + count; next += 2 * array++->ndim) {
        for (int d = 0; d < array->ndim; d++)
            next[d] = array->shape[d], next[array->ndim + d] = array->strides[d];
        array->shape = next, array->strides = next + array->ndim;
    }
    void *thread = kgen_python.PyEval_SaveThread();
    const kgen_status status = run(bound, arrays, more);
    kgen_python.PyEval_RestoreThread(thread);
    return status;
}

bool kgen_numpy_fits(object *value, const layout *expected)
{
    const numpy_fields *fields = FIELDS(value);
    bool fits = TYPE(value) == kgen_python.array_type && (expected->ndim < 0 || expected->ndim == fields->ndim);
    for (int d = 0; fits && d < expected->ndim; d++)
        fits = expected->extents[d] < 0 || expected->extents[d] == fields->shape[d];
    if (!fits || fields->dtype == expected->dtype)
        return fits;
    return kgen_python.PyObject_RichCompareBool(fields->dtype, expected->dtype, EQUAL) > 0;
}

static kgen_status run_kernel(const binding *bound, const kgen_array *arrays, const void *unused)
{
    (void)unused;
    if (bound->kind == FOLD)
        return kgen_fold(*bound->kernel, arrays, bound->axes, NULL);
    if (bound->kind == ROLLING)
        return kgen_rolling(*bound->kernel, arrays, __builtin_ctzll(bound->axes), bound->size, NULL);
    if (bound->kind == GROUPED)
        return kgen_grouped(*bound->kernel, arrays, __builtin_ctzll(bound->axes), bound->size, bound->refuses_empty,
                            NULL);
    const kgen_status status = kgen_map(*bound->kernel, arrays, NULL);
    if (status != KGEN_OVERLAP)
        return status;
    return KGEN_IS_BUILT(kgen_map_shifted) ? kgen_map_shifted(*bound->kernel, arrays) : KGEN_NOT_BUILT;
}

kgen_status kgen_numpy_launch(const binding *bound, object *const *operands)
{
    const kgen_signature *signature = *bound->kernel;
    const int count = signature->inputs + signature->outputs;
    kgen_array arrays[KGEN_MAX_OPERANDS];
    for (int k = 0; k < count; k++) {
        if (!kgen_numpy_fits(operands[k], bound->operand[k].layout))
            return KGEN_BAD_TYPE;
        if (k >= signature->inputs && !(FIELDS(operands[k])->flags & WRITEABLE))
            return KGEN_READ_ONLY;
        arrays[k] = array_of(FIELDS(operands[k]), bound->operand[k].format);
    }
    return without_gil(run_kernel, bound, arrays, count, NULL);
}

static kgen_status run_diag(const binding *bound, const kgen_array *arrays, const void *matrix)
{
    return kgen_diag(*bound->kernel, &arrays[0], &arrays[1], matrix);
}

static kgen_status run_mesh(const binding *bound, const kgen_array *arrays, const void *indices)
{
    return kgen_mesh(*bound->kernel, &arrays[0], &arrays[1], indices);
}

static object *call_kernel(object *self, object *tuple)
{
    return kgen_python.PyLong_FromLong(kgen_numpy_launch(kgen_python.PyLong_AsVoidPtr(self), ITEMS(tuple)));
}

// The tuple is (x, diagonal, the matrix to clear or None).
static object *call_diag(object *self, object *tuple)
{
    const bool clears = TYPE(ITEMS(tuple)[2]) == kgen_python.array_type;
    kgen_array arrays[3];
    for (int k = 0; k < 2 + clears; k++)
        arrays[k] = array_of(FIELDS(ITEMS(tuple)[k]), (kgen_format){NULL, false});
    const binding *bound = kgen_python.PyLong_AsVoidPtr(self);
    return kgen_python.PyLong_FromLong(without_gil(run_diag, bound, arrays, 2 + clears, clears ? &arrays[2] : NULL));
}

// The tuple is (codes, data, value, *indices). `codes` has a byte for each axis of data: 0 if it is kept
// whole, or else its indices' size, negated if they are signed.
static object *call_mesh(object *self, object *tuple)
{
    const binding *bound = kgen_python.PyLong_AsVoidPtr(self);
    const signed char *codes = (const signed char *)kgen_python.PyBytes_AsString(ITEMS(tuple)[0]);
    kgen_array arrays[2];
    for (int k = 0; k < 2; k++)
        arrays[k] = array_of(FIELDS(ITEMS(tuple)[1 + k]), bound->operand[k].format);
    kgen_index indices[KGEN_MAX_AXES];
    for (int d = 0, next = 3; d < arrays[0].ndim; d++) {
        indices[d] = (kgen_index){.itemsize = codes[d] < 0 ? -codes[d] : codes[d], .is_signed = codes[d] < 0};
        if (codes[d]) {
            const numpy_fields *index = FIELDS(ITEMS(tuple)[next++]);
            indices[d].data = index->data;
            indices[d].step = index->strides[index->ndim - 1];
            indices[d].batch_step = index->ndim == 2 ? index->strides[0] : 0;
            if (index->shape[0] == 0)
                indices[d].batch_step = 1;  // an empty batch has no indices to check, whatever its strides
        }
    }
    return kgen_python.PyLong_FromLong(without_gil(run_mesh, bound, arrays, 2, indices));
}

const method kgen_numpy_kernel = {"kernel", (void (*)(void))call_kernel, ONE_ARGUMENT, NULL};
const method kgen_numpy_diag = {"diag", (void (*)(void))call_diag, ONE_ARGUMENT, NULL};
const method kgen_numpy_mesh = {"mesh", (void (*)(void))call_mesh, ONE_ARGUMENT, NULL};
