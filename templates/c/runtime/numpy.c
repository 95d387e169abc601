// The entry points as Python calls them: built-in functions of a binding and a tuple of NumPy arrays.
//
// Reading the objects here is several times faster than taking each one apart in Python. They are read
// with the GIL held, since another thread may give an array a new shape. The layouts below are parts
// of CPython's and NumPy's binary interfaces; kgen_numpy_describe lets the caller check them.
#include "runtime.h"

enum { WRITEABLE = 0x400, ONE_ARGUMENT = 0x8 };  // NPY_ARRAY_WRITEABLE, METH_O

typedef struct object object;

// PyMethodDef.
typedef struct {
    const char *name;
    object *(*function)(object *self, object *argument);
    int flags;
    const char *doc;
} method;

// What follows an array's object header.
typedef struct {
    char *data;
    int ndim;
    const int64_t *shape, *strides;
    const void *base, *dtype;
    int flags;
} numpy_fields;

// What a call was planned for.
typedef struct {
    const void *kernel;
    uint64_t axes;               // of a fold
    const void *const *options;  // the objects between its inputs and outputs, and then a null
    struct {
        kgen_format format;
        const void *dtype;
        const int64_t *shape;  // null for any; else the number of axes, and then their extents
    } operand[];
} binding;

// What is used of the interpreter. native.py fills it in.
struct {
    intptr_t header_bytes, tuple_header_bytes;
    const void *array_type;
    void *(*PyEval_SaveThread)(void);
    void (*PyEval_RestoreThread)(void *);
    void *(*PyLong_AsVoidPtr)(object *);
    object *(*PyLong_FromLong)(long);
    char *(*PyBytes_AsString)(object *);
} kgen_python;

static object *item(const object *tuple, int i)
{
    return ((object *const *)((const char *)tuple + kgen_python.tuple_header_bytes))[i];
}

static const numpy_fields *fields_of(const object *array)
{
    return (const numpy_fields *)((const char *)array + kgen_python.header_bytes);
}

// An object's header ends in its type.
static bool is_array(const numpy_fields *fields) { return ((const void *const *)fields)[-1] == kgen_python.array_type; }

// Gives the fields of a tuple's second array as they are read here.
void kgen_numpy_describe(const object *tuple, intptr_t *words)
{
    const numpy_fields *fields = fields_of(item(tuple, 1));
    words[0] = (intptr_t)fields->data;
    words[1] = fields->ndim;
    words[2] = (intptr_t)fields->dtype;
    words[3] = fields->flags & WRITEABLE;
    words[4] = is_array(fields);
}

static kgen_array array_of(const numpy_fields *fields, kgen_format format)
{
    return (kgen_array){fields->data, fields->ndim, fields->shape, fields->strides, format};
}

typedef kgen_status runner(const binding *bound, const kgen_array *arrays, const void *more);

// Runs on copies of the arrays' shapes and strides.
static object *without_gil(runner *run, const binding *bound, kgen_array *arrays, int count, const void *more)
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
    return kgen_python.PyLong_FromLong(status);
}

static bool is_as_planned(const binding *bound, int k, const numpy_fields *fields)
{
    const int64_t *shape = bound->operand[k].shape;
    bool same = is_array(fields) && fields->dtype == bound->operand[k].dtype;
    same = same && (!shape || shape[0] == fields->ndim);
    for (int d = 0; same && shape && d < fields->ndim; d++)
        same = shape[1 + d] == fields->shape[d];
    return same;
}

// With `unchecked`, the tuple holds whatever a caller has passed, options included.
static object *call(runner *run, object *self, const object *tuple, bool unchecked)
{
    const binding *bound = kgen_python.PyLong_AsVoidPtr(self);
    const kgen_signature *signature = bound->kernel;
    const int count = signature->inputs + signature->outputs;
    int options = 0;
    for (; unchecked && bound->options[options]; options++)
        if (item(tuple, signature->inputs + options) != bound->options[options])
            return kgen_python.PyLong_FromLong(KGEN_BAD_TYPE);
    kgen_array arrays[KGEN_MAX_OPERANDS];
    for (int k = 0; k < count; k++) {
        const numpy_fields *fields = fields_of(item(tuple, k < signature->inputs ? k : k + options));
        if (unchecked && !is_as_planned(bound, k, fields))
            return kgen_python.PyLong_FromLong(KGEN_BAD_TYPE);
        if (k >= signature->inputs && !(fields->flags & WRITEABLE))
            return kgen_python.PyLong_FromLong(KGEN_READ_ONLY);
        arrays[k] = array_of(fields, bound->operand[k].format);
    }
    return without_gil(run, bound, arrays, count, NULL);
}

static kgen_status run_map(const binding *bound, const kgen_array *arrays, const void *unused)
{
    (void)unused;
    return kgen_map(bound->kernel, arrays, NULL);
}

static kgen_status run_fold(const binding *bound, const kgen_array *arrays, const void *unused)
{
    (void)unused;
    return kgen_fold(bound->kernel, arrays, bound->axes, NULL);
}

static kgen_status run_diag(const binding *bound, const kgen_array *arrays, const void *matrix)
{
    return kgen_diag(bound->kernel, &arrays[0], &arrays[1], matrix);
}

static kgen_status run_mesh(const binding *bound, const kgen_array *arrays, const void *indices)
{
    return kgen_mesh(bound->kernel, &arrays[0], &arrays[1], indices);
}

// Those with `try` take a call's arguments as they came, and run only if the binding fits them.
static object *call_map(object *self, object *tuple) { return call(run_map, self, tuple, false); }
static object *try_map(object *self, object *tuple) { return call(run_map, self, tuple, true); }
static object *call_fold(object *self, object *tuple) { return call(run_fold, self, tuple, false); }
static object *try_fold(object *self, object *tuple) { return call(run_fold, self, tuple, true); }

// The tuple is (x, diagonal, the matrix to clear or None).
static object *call_diag(object *self, object *tuple)
{
    const bool clears = is_array(fields_of(item(tuple, 2)));
    kgen_array arrays[3];
    for (int k = 0; k < 2 + clears; k++)
        arrays[k] = array_of(fields_of(item(tuple, k)), (kgen_format){NULL, false});
    return without_gil(run_diag, kgen_python.PyLong_AsVoidPtr(self), arrays, 2 + clears, clears ? &arrays[2] : NULL);
}

// The tuple is (codes, data, value, *indices). `codes` has a byte for each axis of data: 0 if it is kept
// whole, or else its indices' size, negated if they are signed.
static object *call_mesh(object *self, object *tuple)
{
    const binding *bound = kgen_python.PyLong_AsVoidPtr(self);
    const signed char *codes = (const signed char *)kgen_python.PyBytes_AsString(item(tuple, 0));
    kgen_array arrays[2];
    for (int k = 0; k < 2; k++)
        arrays[k] = array_of(fields_of(item(tuple, 1 + k)), bound->operand[k].format);
    kgen_index indices[KGEN_MAX_AXES];
    for (int d = 0, next = 3; d < arrays[0].ndim; d++) {
        indices[d] = (kgen_index){.itemsize = codes[d] < 0 ? -codes[d] : codes[d], .is_signed = codes[d] < 0};
        if (codes[d]) {
            const numpy_fields *index = fields_of(item(tuple, next++));
            indices[d].data = index->data;
            indices[d].step = index->strides[index->ndim - 1];
            indices[d].batch_step = index->ndim == 2 ? index->strides[0] : 0;
            if (index->shape[0] == 0)
                indices[d].batch_step = 1;  // an empty batch has no indices to check, whatever its strides
        }
    }
    return without_gil(run_mesh, bound, arrays, 2, indices);
}

const method kgen_numpy_map = {"map", call_map, ONE_ARGUMENT, NULL};
const method kgen_numpy_try_map = {"try_map", try_map, ONE_ARGUMENT, NULL};
const method kgen_numpy_fold = {"fold", call_fold, ONE_ARGUMENT, NULL};
const method kgen_numpy_try_fold = {"try_fold", try_fold, ONE_ARGUMENT, NULL};
const method kgen_numpy_diag = {"diag", call_diag, ONE_ARGUMENT, NULL};
const method kgen_numpy_mesh = {"mesh", call_mesh, ONE_ARGUMENT, NULL};
