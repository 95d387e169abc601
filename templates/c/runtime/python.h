// What the runtime knows of CPython and NumPy, so that it builds without their headers.
//
// The layouts below are parts of their binary interfaces; kgen_numpy_describe lets the caller check them.
// Objects are read with the GIL held, since another thread may give an array a new shape.
#pragma once

#include "runtime.h"

enum { C_CONTIGUOUS = 0x1, OWNS_DATA = 0x4, WRITEABLE = 0x400 };  // of an array's flags
enum { ONE_ARGUMENT = 0x8, FAST_CALL = 0x80 };   // METH_O, METH_FASTCALL
enum { EQUAL = 2 };                              // Py_EQ

typedef struct object object;

// PyMethodDef.
typedef struct {
    const char *name;
    void (*function)(void);
    intptr_t flags;
    const char *doc;
} method;

// What follows an array's object header.
typedef struct {
    char *data;
    int ndim;
    const int64_t *shape, *strides;
    object *base, *dtype;
    int flags;
} numpy_fields;

// native.py fills it in, in this order.
typedef struct {
    intptr_t header_bytes, tuple_header_bytes;
    object *array_type, *exception_type;
    object *(*PyArray_NewFromDescr)(object *, object *, int, const int64_t *, const int64_t *, void *, int, object *);
    int (*PyArray_SetBaseObject)(object *, object *);
    void *(*PyEval_SaveThread)(void);
    void (*PyEval_RestoreThread)(void *);
    void *(*PyLong_AsVoidPtr)(object *);
    object *(*PyLong_FromLong)(long);
    double (*PyFloat_AsDouble)(object *);
    char *(*PyBytes_AsString)(object *);
    void (*Py_IncRef)(object *);
    void (*Py_DecRef)(object *);
    object *(*PyObject_Vectorcall)(object *, object *const *, size_t, object *);
    int (*PyObject_RichCompareBool)(object *, object *, int);
    int (*PyErr_ExceptionMatches)(object *);
    object *(*PyErr_Occurred)(void);
    void (*PyErr_Clear)(void);
    int (*PyErr_CheckSignals)(void);
    object *(*PyErr_NoMemory)(void);
} interpreter;

extern interpreter kgen_python;

#define ITEMS(tuple) ((object *const *)((const char *)(tuple) + kgen_python.tuple_header_bytes))
#define LENGTH(tuple) (*(const intptr_t *)((const char *)(tuple) + kgen_python.header_bytes))
#define FIELDS(array) ((const numpy_fields *)((const char *)(array) + kgen_python.header_bytes))
#define TYPE(value) (((object *const *)FIELDS(value))[-1])  // an object's header ends in it

// A build without the GIL counts otherwise, and has a longer header.
#define REFERENCES(value) (kgen_python.header_bytes == 2 * sizeof(void *) ? *(const int32_t *)(value) : 0)

// An array as a call was planned for it.
typedef struct {
    object *dtype;
    int64_t ndim;       // negative for any shape
    int64_t extents[];  // negative for any
} layout;

// A kernel, and the arrays that a launch of it takes.
typedef struct {
    const void *const *kernel;  // one with more variants may take its place
    enum { MAP, FOLD, ROLLING, GROUPED } kind;
    uint64_t axes;
    int64_t size, refuses_empty;  // of a window, or how many groups there are
    struct {
        kgen_format format;
        const layout *layout;
    } operand[];
} binding;

bool kgen_numpy_fits(object *value, const layout *expected);
kgen_status kgen_numpy_launch(const binding *bound, object *const *operands);
