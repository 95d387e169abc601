// The C library's incr of 16-bit and 8-bit floats. As in Python, it adds in float32 and rounds each sum once.
#pragma once

#include "runtime.h"

typedef struct {
    kgen_map_kernel widen, narrow;
} kgen_half_format;

extern const kgen_half_format kgen_float16_format, kgen_bfloat16_format;
extern const kgen_half_format kgen_float8_e4m3fn_format, kgen_float8_e5m2_format;

// As kgen_mesh. The indices are dense, and int64.
kgen_status kgen_incr_halves(const kgen_half_format *format, const kgen_array *data, const kgen_array *value,
                             const kgen_index *indices);
