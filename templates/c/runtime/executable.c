// Runs a call from its arguments to its result: guards, allocations, launches and library steps.
//
// executable.py writes the instructions. Each is a call of a Python function on registers and constants, and
// its opcode says whether there is a quicker way to do the same here.
#include <stdlib.h>

#include "python.h"

typedef enum {
    CALL, EXPECT_SAME, EXPECT_EQUAL, EXPECT_ARRAY, EMPTY, EMPTY_LIKE, FLOAT32, FLOAT64, VIEW_TENSOR, VIEW_SECTION,
    LAUNCH, REPEAT, RETURN
} opcode;

// An operand is a constant object, or else a register's number above these bits.
enum { IS_REGISTER = 1, IS_LAST_USE = 2, TAG_BITS = 2 };
enum { FEW_REGISTERS = 64 };

typedef struct {
    intptr_t opcode;
    object *function;
    const void *data;  // a layout, an export, a section, a binding or a loop
    intptr_t target;   // a register, or -1
    intptr_t count;
    uintptr_t operand[];
} instruction;

typedef struct {
    intptr_t arguments, registers, most_operands;
    intptr_t undoable;  // instructions; a failure among these has changed nothing, and counts as a miss
} executable;

static object *new_array(object *dtype, int ndim, const int64_t *shape)
{
    kgen_python.Py_IncRef(dtype);
    return kgen_python.PyArray_NewFromDescr(kgen_python.array_type, dtype, ndim, shape, NULL, NULL, 0, NULL);
}

// In a loop, the last large array that has been let go of waits in `spare` for the next one like it. The C library
// would give its pages back to the system, and take them anew in each turn.
static void let_go(object *value, object **spare)
{
    const bool is_last = spare && TYPE(value) == kgen_python.array_type && REFERENCES(value) == 1;
    object *owner = is_last && FIELDS(value)->base ? FIELDS(value)->base : value;
    if (is_last && TYPE(owner) == kgen_python.array_type && REFERENCES(owner) == 1) {
        const numpy_fields *array = FIELDS(owner);
        const int wanted = C_CONTIGUOUS | OWNS_DATA | WRITEABLE;
        if ((array->flags & wanted) == wanted && array->ndim && array->shape[0] * array->strides[0] >= SPARE_BYTES) {
            if (*spare)
                kgen_python.Py_DecRef(*spare);
            kgen_python.Py_IncRef(*spare = owner);
        }
    }
    kgen_python.Py_DecRef(value);
}

static object *allocate(object *dtype, int ndim, const int64_t *shape, object **spare)
{
    if (spare && *spare && ndim) {
        object *array = *spare;
        *spare = NULL;
        bool fits = FIELDS(array)->dtype == dtype && FIELDS(array)->ndim == ndim;
        for (int d = 0; fits && d < ndim; d++)
            fits = FIELDS(array)->shape[d] == shape[d];
        if (fits)
            return array;
        kgen_python.Py_DecRef(array);
    }
    return new_array(dtype, ndim, shape);
}

static object *new_view(object *base, object *dtype, kgen_array view, int flags)
{
    kgen_python.Py_IncRef(dtype);
    object *array = kgen_python.PyArray_NewFromDescr(kgen_python.array_type, dtype, view.ndim, view.shape, view.strides,
                                                     view.data, flags, NULL);
    if (array) {
        kgen_python.Py_IncRef(base);
        kgen_python.PyArray_SetBaseObject(array, base);
    }
    return array;
}

// Whether its axes lie in memory in their own order, with or without gaps.
static bool is_in_c_order(const numpy_fields *array)
{
    int64_t before = INT64_MAX;
    for (int d = 0; d < array->ndim; d++) {
        if (array->shape[d] == 1)
            continue;
        if (array->strides[d] <= 0 || array->strides[d] > before)
            return array->flags & C_CONTIGUOUS;
        before = array->strides[d];
    }
    return true;
}

// `Section`, in sections.py.
typedef struct {
    const layout *whole;
    int64_t ndim;
    int64_t numbers[];  // its shape, its start, and the steps of each of its axes
} section;

static object *view_section(const section *part, object *array)
{
    const numpy_fields *whole = FIELDS(array);
    const int64_t *place = part->numbers + part->ndim;
    int64_t offsets[1 + part->ndim];  // of the start, and then the strides
    for (int k = 0; k <= part->ndim; k++) {
        offsets[k] = 0;
        for (int d = 0; d < whole->ndim; d++)
            offsets[k] += *place++ * whole->strides[d];
    }
    const kgen_array view = {whole->data + offsets[0], (int)part->ndim, part->numbers, offsets + 1, {NULL, false}};
    return new_view(array, whole->dtype, view, whole->flags & WRITEABLE);
}

typedef struct {
    const executable *body;  // it takes the instruction's operands
    int64_t turns;
} repetition;

static object *execute(const executable *program, object *const *arguments, object **spare);

static bool repeat(const repetition *planned, object *const *operands)
{
    object *spare = NULL;
    int64_t turn = 0;
    for (object *result; turn < planned->turns; turn++, kgen_python.Py_DecRef(result))
        if (kgen_python.PyErr_CheckSignals() || !(result = execute(planned->body, operands, &spare)))
            break;
    if (spare)
        kgen_python.Py_DecRef(spare);
    return turn == planned->turns;
}

// DLPack's DLTensor.
typedef struct {
    char *data;
    int32_t device_type, device_id, ndim;
    uint32_t dtype;
    const int64_t *shape, *strides;
    uint64_t byte_offset;
} dl_tensor;

// How a call was planned to get at a tensor.
typedef struct {
    object *dtype;
    int (*describe)(object *, dl_tensor *);
    int64_t dl_dtype, itemsize, is_written;
} tensor_export;

// The operands are the tensor and its offset into its storage. Null if it is of another kind, or has no memory.
static object *view_tensor(const tensor_export *planned, object *const *operands)
{
    enum { ON_HOST = 1 };
    dl_tensor tensor;
    if (planned->describe(operands[0], &tensor) || tensor.device_type != ON_HOST || tensor.dtype != planned->dl_dtype)
        return NULL;
    char *data = tensor.data + tensor.byte_offset;
    if ((intptr_t)data == (intptr_t)kgen_python.PyLong_AsVoidPtr(operands[1]) * planned->itemsize || !data)
        return NULL;
    int64_t strides[tensor.ndim + 1];
    for (int d = 0; d < tensor.ndim; d++) {
        strides[d] = tensor.strides[d] * planned->itemsize;
        if (planned->is_written && !strides[d] && tensor.shape[d] > 1)
            return NULL;
    }
    const kgen_array view = {data, tensor.ndim, tensor.shape, strides, {NULL, false}};
    return new_view(operands[0], planned->dtype, view, WRITEABLE);
}

// Whether it succeeded. Only then is `result` set, if it has one.
static bool perform(const instruction *next, object *const *operands, object **result, object **spare)
{
    const layout *planned = next->data;
    switch (next->opcode) {
    case EXPECT_SAME:
        return operands[0] == operands[1];
    case EXPECT_EQUAL:
        return TYPE(operands[0]) == TYPE(operands[1]) &&
               kgen_python.PyObject_RichCompareBool(operands[0], operands[1], EQUAL) > 0;
    case EXPECT_ARRAY:
        return kgen_numpy_fits(operands[0], planned);
    case EMPTY:
        if (!next->count || is_in_c_order(FIELDS(operands[0])))
            return (*result = allocate(planned->dtype, (int)planned->ndim, planned->extents, spare));
        break;
    case FLOAT32:
    case FLOAT64:
        *result = new_array(planned->dtype, 0, NULL);
        if (*result && next->opcode == FLOAT32)
            *(float *)FIELDS(*result)->data = (float)kgen_python.PyFloat_AsDouble(operands[0]);
        else if (*result)
            *(double *)FIELDS(*result)->data = kgen_python.PyFloat_AsDouble(operands[0]);
        return *result;
    case VIEW_TENSOR:
        return (*result = view_tensor(next->data, operands));
    case VIEW_SECTION:
        if (kgen_numpy_fits(operands[0], ((const section *)next->data)->whole))
            return (*result = view_section(next->data, operands[0]));
        break;
    case REPEAT:
        return repeat(next->data, operands);
    case EMPTY_LIKE: {
        const numpy_fields *lead = FIELDS(operands[0]);
        if (TYPE(operands[0]) == kgen_python.array_type && is_in_c_order(lead))
            return (*result = allocate(planned->dtype, lead->ndim, lead->shape, spare));
        break;
    }
    case LAUNCH: {
        const kgen_status status = kgen_numpy_launch(next->data, operands);
        if (status == KGEN_OK || status == KGEN_BAD_SHAPE)  // only a map for any shapes gives that, as its guard
            return status == KGEN_OK;
    }
    }
    return (*result = kgen_python.PyObject_Vectorcall(next->function, operands, (size_t)next->count, NULL));
}

static object *follow(const executable *program, object *const *arguments, object **registers, object **spare)
{
    object *operands[program->most_operands + 1];
    for (intptr_t k = 0; k < program->arguments; k++)
        kgen_python.Py_IncRef(registers[k] = arguments[k]);
    const instruction *next = (const instruction *)(program + 1);
    for (intptr_t done = 0;; done++, next = (const instruction *)(next->operand + next->count)) {
        for (intptr_t k = 0; k < next->count; k++) {
            const uintptr_t word = next->operand[k];
            operands[k] = word & IS_REGISTER ? registers[word >> TAG_BITS] : (object *)word;
        }
        if (next->opcode == RETURN) {
            kgen_python.Py_IncRef(operands[0]);
            return operands[0];
        }
        if (done % 256 == 255 && kgen_python.PyErr_CheckSignals())
            return NULL;
        object *result = NULL;
        if (!perform(next, operands, &result, spare)) {
            if (done < program->undoable && kgen_python.PyErr_Occurred() &&
                kgen_python.PyErr_ExceptionMatches(kgen_python.exception_type))
                kgen_python.PyErr_Clear();
            return NULL;
        }
        if (next->target >= 0)
            registers[next->target] = result;
        else if (result)
            kgen_python.Py_DecRef(result);
        for (intptr_t k = 0; k < next->count; k++)
            if (next->operand[k] & IS_LAST_USE) {
                registers[next->operand[k] >> TAG_BITS] = NULL;
                let_go(operands[k], spare);
            }
    }
}

// Null with no error set if the guards don't hold.
static object *execute(const executable *program, object *const *arguments, object **spare)
{
    object *few[FEW_REGISTERS], **registers = few;
    if (program->registers > FEW_REGISTERS && !(registers = malloc(sizeof *few * (size_t)program->registers)))
        return kgen_python.PyErr_NoMemory();
    for (intptr_t r = 0; r < program->registers; r++)
        registers[r] = NULL;
    object *result = follow(program, arguments, registers, spare);
    for (intptr_t r = 0; r < program->registers; r++)
        if (registers[r])
            kgen_python.Py_DecRef(registers[r]);
    if (registers != few)
        free(registers);
    return result;
}

// Takes a tuple of executables and one of arguments. Gives the result of the first that fits, or else `miss`.
// The tuple is the dispatcher's own, so the one that fits can move to its front.
static object *run_first(object *miss, object *const *given, intptr_t count)
{
    (void)count;
    for (intptr_t k = 0; k < LENGTH(given[0]); k++) {
        const executable *program = (const executable *)kgen_python.PyBytes_AsString(ITEMS(given[0])[k]);
        if (program->arguments != LENGTH(given[1]))
            continue;
        object *result = execute(program, ITEMS(given[1]), NULL);
        if (result) {
            object **order = (object **)(intptr_t)ITEMS(given[0]), *front = order[0];
            order[0] = order[k], order[k] = front;
        }
        if (result || kgen_python.PyErr_Occurred())
            return result;
    }
    kgen_python.Py_IncRef(miss);
    return miss;
}

const method kgen_numpy_run_first = {"run_first", (void (*)(void))run_first, FAST_CALL, NULL};
