// The entry points as Python calls them: with the address of a tuple of NumPy arrays.
//
// Reading the objects here is several times faster than taking each one apart in Python. The two
// layouts below are parts of CPython's and NumPy's binary interfaces; kgen_numpy_describe lets the
// caller check them. The caller keeps the tuple alive.
#include "runtime.h"

enum { WRITEABLE = 0x400 };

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

static intptr_t header_bytes, tuple_header_bytes;
static const void *array_type;

static const numpy_fields *item(const char *tuple, int i)
{
    return (const numpy_fields *)(((const char *const *)(tuple + tuple_header_bytes))[i] + header_bytes);
}

// An object's header ends in its type.
static const void *type_of(const numpy_fields *fields) { return ((const void *const *)fields)[-1]; }

static kgen_array array_of(const numpy_fields *fields, kgen_format format)
{
    return (kgen_array){fields->data, fields->ndim, fields->shape, fields->strides, format};
}

static bool is_as_planned(const binding *bound, int k, const numpy_fields *fields)
{
    const int64_t *shape = bound->operand[k].shape;
    bool same = type_of(fields) == array_type && fields->dtype == bound->operand[k].dtype;
    same = same && (!shape || shape[0] == fields->ndim);
    for (int d = 0; same && shape && d < fields->ndim; d++)
        same = shape[1 + d] == fields->shape[d];
    return same;
}

// With `unchecked`, the tuple holds whatever a caller has passed, options included.
static kgen_status read_operands(const binding *bound, const char *tuple, bool unchecked, kgen_array *arrays)
{
    const kgen_signature *signature = bound->kernel;
    int options = 0;
    for (; unchecked && bound->options[options]; options++)
        if ((const char *)item(tuple, signature->inputs + options) - header_bytes != bound->options[options])
            return KGEN_BAD_TYPE;
    for (int k = 0; k < signature->inputs + signature->outputs; k++) {
        const numpy_fields *fields = item(tuple, k < signature->inputs ? k : k + options);
        if (unchecked && !is_as_planned(bound, k, fields))
            return KGEN_BAD_TYPE;
        if (k >= signature->inputs && !(fields->flags & WRITEABLE))
            return KGEN_READ_ONLY;
        arrays[k] = array_of(fields, bound->operand[k].format);
    }
    return KGEN_OK;
}

// Sets the sizes of the headers, and gives the fields of a tuple's second array as they are read here.
void kgen_numpy_describe(intptr_t header, intptr_t tuple_header, const char *tuple, intptr_t *words)
{
    header_bytes = header;
    tuple_header_bytes = tuple_header;
    const numpy_fields *fields = item(tuple, 1);
    words[0] = (intptr_t)fields->data;
    words[1] = fields->ndim;
    words[2] = (intptr_t)fields->dtype;
    words[3] = fields->flags & WRITEABLE;
    words[4] = (intptr_t)(array_type = type_of(fields));
}

static kgen_status run_map(const binding *bound, const char *tuple, bool unchecked)
{
    kgen_array arrays[KGEN_MAX_OPERANDS];
    const kgen_status status = read_operands(bound, tuple, unchecked, arrays);
    return status ? status : kgen_map(bound->kernel, arrays, NULL);
}

static kgen_status run_fold(const binding *bound, const char *tuple, bool unchecked)
{
    kgen_array arrays[KGEN_MAX_OPERANDS];
    const kgen_status status = read_operands(bound, tuple, unchecked, arrays);
    return status ? status : kgen_fold(bound->kernel, arrays, bound->axes, NULL);
}

// Those with `try` take a call's arguments as they came, and run only if the binding fits them.
kgen_status kgen_numpy_map(const binding *bound, const char *tuple) { return run_map(bound, tuple, false); }
kgen_status kgen_numpy_try_map(const binding *bound, const char *tuple) { return run_map(bound, tuple, true); }
kgen_status kgen_numpy_fold(const binding *bound, const char *tuple) { return run_fold(bound, tuple, false); }
kgen_status kgen_numpy_try_fold(const binding *bound, const char *tuple) { return run_fold(bound, tuple, true); }

// The tuple is (x, diagonal), and then the matrix to clear if `clears`.
kgen_status kgen_numpy_diag(const binding *bound, const char *tuple, int clears)
{
    kgen_array arrays[3];
    for (int k = 0; k < 2 + clears; k++)
        arrays[k] = array_of(item(tuple, k), (kgen_format){NULL, false});
    return kgen_diag(bound->kernel, &arrays[0], &arrays[1], clears ? &arrays[2] : NULL);
}

// The tuple is (data, value, *indices). `codes` has a byte for each axis of data: 0 if it is kept
// whole, or else its indices' size, negated if they are signed.
kgen_status kgen_numpy_mesh(const binding *bound, const char *tuple, const signed char *codes)
{
    const kgen_array data = array_of(item(tuple, 0), bound->operand[0].format);
    const kgen_array value = array_of(item(tuple, 1), bound->operand[1].format);
    kgen_index indices[KGEN_MAX_AXES];
    for (int d = 0, next = 2; d < data.ndim; d++) {
        indices[d] = (kgen_index){.itemsize = codes[d] < 0 ? -codes[d] : codes[d], .is_signed = codes[d] < 0};
        if (codes[d]) {
            const numpy_fields *index = item(tuple, next++);
            indices[d].data = index->data;
            indices[d].step = index->strides[index->ndim - 1];
            indices[d].batch_step = index->ndim == 2 ? index->strides[0] : 0;
            if (index->shape[0] == 0)
                indices[d].batch_step = 1;  // an empty batch has no indices to check, whatever its strides
        }
    }
    return kgen_mesh(bound->kernel, &data, &value, indices);
}
