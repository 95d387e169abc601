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

// A kernel, and what it has been told of each array that it is given.
typedef struct {
    const void *kernel;
    struct {
        kgen_format format;
        const void *dtype;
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

// Returns whether the outputs can be written.
static bool read_operands(const binding *bound, const char *tuple, kgen_array *arrays)
{
    const kgen_signature *signature = bound->kernel;
    bool writeable = true;
    for (int k = 0; k < signature->inputs + signature->outputs; k++) {
        arrays[k] = array_of(item(tuple, k), bound->operand[k].format);
        writeable &= k < signature->inputs || item(tuple, k)->flags & WRITEABLE;
    }
    return writeable;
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

kgen_status kgen_numpy_map(const binding *bound, const char *tuple)
{
    kgen_array arrays[KGEN_MAX_OPERANDS];
    return read_operands(bound, tuple, arrays) ? kgen_map(bound->kernel, arrays) : KGEN_READ_ONLY;
}

// The same for a tuple of any objects: it runs only if they are arrays of the binding's very dtypes.
kgen_status kgen_numpy_try_map(const binding *bound, const char *tuple)
{
    const kgen_signature *signature = bound->kernel;
    for (int k = 0; k < signature->inputs + signature->outputs; k++)
        if (type_of(item(tuple, k)) != array_type || item(tuple, k)->dtype != bound->operand[k].dtype)
            return KGEN_BAD_TYPE;
    return kgen_numpy_map(bound, tuple);
}

kgen_status kgen_numpy_fold(const binding *bound, const char *tuple, uint64_t axes)
{
    const kgen_fold_kernel *kernel = bound->kernel;
    kgen_array arrays[KGEN_MAX_OPERANDS];
    if (!read_operands(bound, tuple, arrays))
        return KGEN_READ_ONLY;
    return (kernel->finish ? kgen_reduce : kgen_scan)(kernel, arrays, axes);
}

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
        }
    }
    return kgen_mesh(bound->kernel, &data, &value, indices);
}
