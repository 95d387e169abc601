// The fast way to stage a transposed tile, for elements of KGEN_ELEMENT_BYTES.
//
// It takes as long to compile as the rest of the runtime, so it is built apart, when a call first needs it.
#include "kgen/transpose.h"
#include "runtime.h"

#ifndef KGEN_ELEMENT_BYTES
#define KGEN_ELEMENT_BYTES 4
#endif

kgen_transposer kgen_transpose_elements;

void kgen_transpose_elements(char *to, int64_t to_step, const char *from, int64_t from_step, int64_t rows,
                             int64_t columns)
{
    kgen_transpose_any(to, to_step, from, from_step, rows, columns, KGEN_ELEMENT_BYTES);
}
