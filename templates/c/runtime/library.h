// What the C library's entry points call: these check a caller's arguments, and hand them to the runtime.
#pragma once

#include "runtime.h"

typedef struct {
    const void *data;
    kgen_layout layout;
} kgen_operand;

// A list of these ends in a null kernel. Those with constant extents come first.
typedef struct {
    const kgen_fold_kernel *kernel;
    int flags;
} kgen_choice;

// `operands` holds the inputs, and then the outputs.
kgen_status kgen_call_map(const kgen_map_kernel *kernel, const kgen_operand *operands, kgen_workspace *workspace);
kgen_status kgen_call_fold(const kgen_choice *choices, bool refuses_empty, const kgen_operand *operands, int axis,
                           int flags, kgen_workspace *workspace);
kgen_status kgen_call_diag(const kgen_diag_kernel *kernel, const kgen_operand *operands, int64_t k);
kgen_status kgen_call_mesh(const kgen_mesh_kernel *kernel, const kgen_operand *operands, bool batched,
                           const kgen_indices *indices, int count);
