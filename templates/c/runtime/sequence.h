// Several kernels that make up one call, such as an op's backward pass, with temporaries between them.
#pragma once

#include "runtime.h"

// An array that the kernels read or write. The call's own operands come first.
typedef struct {
    enum {
        KGEN_WHOLE,      // it has the call's shape
        KGEN_FOLDED,     // likewise, with an extent of 1 along the folded axes
        KGEN_LENGTH,     // one int64: how many elements each fold has
        KGEN_POSITIONS,  // an int64 for each of those
    } kind;
    int itemsize;
} kgen_slot;

// It has one of the two kernels. A list of these ends in one with neither.
typedef struct {
    const kgen_map_kernel *map;
    const kgen_fold_kernel *fold;
    uint16_t slot[KGEN_MAX_OPERANDS];  // of each of the kernel's operands
} kgen_step;

// A list of these ends in one with no steps.
typedef struct {
    int flags;
    int inputs, outputs, count;  // the last counts all slots
    const kgen_slot *slots;
    const kgen_step *steps;
} kgen_sequence;

// The inputs that are whole broadcast to the outputs' shape. A folded one may also lack the `axes`.
kgen_status kgen_run_sequence(const kgen_sequence *sequence, const kgen_array *arrays, uint64_t axes,
                              kgen_workspace *workspace);
