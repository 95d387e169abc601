// Tells the calls for which a fused function's kernel gives what the function gives in Python.
//
// The kernel broadcasts all its inputs together, and then folds some axes. Python broadcasts and numbers
// axes anew for each operation, and may do something else for another rank. `kgen generate` traces the
// function for each rank, and lists the forms of those calls in which the two agree.
#pragma once

#include "runtime.h"

// A list of these ends in null `shapes`.
typedef struct {
    int rank;  // of the inputs together
    // A word for each input, with `n` for an axis of any extent and `1` for one of 1. After `~`, leading
    // axes may be missing.
    const char *shapes;
    uint64_t axes;  // a bit for each that is folded, or 0 if `axis` chooses them
    struct {
        int start, stop;
    } axis;          // the values that it may have, with the rank standing for KGEN_ALL_AXES
    int least_rank;  // of a fold's operands
} kgen_form;

bool kgen_has_form(const kgen_form *form, const kgen_array *arrays, int inputs);

// Writes up to two sets of axes that `axis`, which names the axes `named`, can stand for. Returns how many.
int kgen_axes_to_fold(uint64_t *ways, const kgen_form *form, const kgen_array *arrays, int inputs, int axis,
                      uint64_t named);

// Whether each fold's own operands have the whole of those axes. `spans` has for each fold a bit for each
// input that it reads, and ends in 0.
bool kgen_folds_as_python(const kgen_form *form, const uint32_t *spans, const kgen_array *arrays, int inputs,
                          uint64_t axes);
