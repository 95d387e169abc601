// What the C library's entry points call: these check a caller's arguments, and hand them to the runtime.
#pragma once

#include "forms.h"
#include "routine.h"
#include "sequence.h"

// Gives a function, which the header has renamed, its plain name too.
#ifdef __ELF__
#define KGEN_QUOTED(name) #name
#define KGEN_PLAIN_NAME(name) \
    extern __typeof__(name) name##_plain __asm__(#name) __attribute__((weak, alias(KGEN_QUOTED(name))))
#else
#define KGEN_PLAIN_NAME(name) extern __typeof__(name) name
#endif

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
kgen_status kgen_call_rolling(const kgen_rolling_kernel *kernel, const kgen_operand *operands, int64_t window, int axis,
                              kgen_workspace *workspace);
// The last input is the labels, and so many before that are single numbers.
kgen_status kgen_call_grouped(const kgen_grouped_kernel *kernel, int fills, bool refuses_empty,
                              const kgen_operand *operands, int64_t size, int axis, kgen_workspace *workspace);
kgen_status kgen_call_diag(const kgen_diag_kernel *kernel, const kgen_operand *operands, int64_t k);
kgen_status kgen_call_mesh(const kgen_mesh_kernel *kernel, const kgen_operand *operands, bool batched,
                           const kgen_indices *indices, int count);
kgen_status kgen_call_incr(const kgen_half_format *format, const kgen_operand *operands, bool batched,
                           const kgen_indices *indices, int count);

// A fused function's kernel runs only on inputs that have one of its forms.
kgen_status kgen_call_fused_map(const kgen_map_kernel *kernel, const kgen_form *forms, const kgen_operand *operands,
                                kgen_workspace *workspace);
kgen_status kgen_call_fused_fold(const kgen_choice *choices, bool refuses_empty, const kgen_form *forms,
                                 const uint32_t *spans, const kgen_operand *operands, int axis,
                                 kgen_workspace *workspace);

// `written` has a bit for each operand that is, which may overlap no other.
kgen_status kgen_call_routine(const kgen_routine *routines, const kgen_signature *signature, uint32_t written,
                              const kgen_operand *operands, kgen_workspace *workspace);

// Runs the sequence that has those flags. An elementwise op's has no folds, and takes KGEN_ALL_AXES.
kgen_status kgen_call_sequence(const kgen_sequence *sequences, const kgen_operand *operands, int axis, int flags,
                               kgen_workspace *workspace);
