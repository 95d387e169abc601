// A program that is linked with -ffast-math has the CPU flush subnormals to zero, and any program may
// change the rounding. A call of the C library computes in the default mode, whatever its caller's is.
#pragma once

#include "kgen/isa.h"

#if defined(__x86_64__)
enum { KGEN_DEFAULT_FLOAT_MODE = 0x1f80, KGEN_RAISED_FLAGS = 0x3f };
#else
enum { KGEN_DEFAULT_FLOAT_MODE = 0, KGEN_RAISED_FLAGS = 0 };
#endif

static inline bool kgen_is_default_mode(uint64_t mode)
{
    return (mode & ~KGEN_RAISED_FLAGS) == KGEN_DEFAULT_FLOAT_MODE;
}

// Returns the caller's.
static inline uint64_t kgen_enter_default_mode(void)
{
    const uint64_t callers = kgen_float_mode();
    if (!kgen_is_default_mode(callers))
        kgen_set_float_mode(KGEN_DEFAULT_FLOAT_MODE);
    return callers;
}

static inline void kgen_leave_default_mode(const uint64_t *callers)
{
    if (!kgen_is_default_mode(*callers))
        kgen_set_float_mode(*callers);
}

// From here to the end of the block.
#define KGEN_IN_DEFAULT_FLOAT_MODE \
    __attribute__((cleanup(kgen_leave_default_mode), unused)) const uint64_t callers_mode = kgen_enter_default_mode()
