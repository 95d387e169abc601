// What the compiler's flags say about the CPU. No kernel asks: only headers do.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "kgen needs a little-endian CPU"
#endif

// Kernels rely on NaN, on signed zeros and on each rounding.
#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__ || (defined(__GCC_IEC_559) && __GCC_IEC_559 == 0)
#error "kgen needs IEEE arithmetic; compile it without -ffast-math, -ffp-contract=fast and the like"
#endif

// Defining KGEN_VECTOR_BYTES by hand gives portable code of that width.
#if defined(KGEN_VECTOR_BYTES)
#define KGEN_AVX 0
#elif defined(__AVX512BW__) && defined(__AVX512DQ__) && defined(__AVX512VL__)
#define KGEN_AVX 512
#define KGEN_VECTOR_BYTES 64
#define KGEN_HALF_REGISTER "t"
#define KGEN_ROUND "vrndscale"
#elif defined(__AVX2__) && defined(__FMA__) && defined(__F16C__)
#define KGEN_AVX 2
#define KGEN_VECTOR_BYTES 32
#define KGEN_HALF_REGISTER "x"
#define KGEN_ROUND "vround"
#else
#define KGEN_AVX 0
#define KGEN_VECTOR_BYTES 16
#endif

#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define KGEN_FMA 1
#else
#define KGEN_FMA 0
#endif

#ifdef __clang__
#define KGEN_AVX_GCC 0
#define KGEN_UNROLL _Pragma("clang loop unroll(full)")
#define KGEN_UNROLL_SOME _Pragma("clang loop unroll_count(4)")
#define KGEN_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define KGEN_SOURCE "v"  // given the choice, Clang always spills an operand to memory
#define KGEN_RESIZED "x"  // for an operand with %x or %t: from version 18, Clang misnames registers 16 to 31 there
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define KGEN_AVX_GCC (KGEN_AVX && __GNUC__ >= 12)
#define KGEN_UNROLL _Pragma("GCC unroll 64")
#define KGEN_UNROLL_SOME _Pragma("GCC unroll 4")
#define KGEN_INDEPENDENT _Pragma("GCC ivdep")
#define KGEN_SOURCE "vm"
#define KGEN_RESIZED "v"
#endif

#define KGEN_INLINE static inline __attribute__((always_inline, unused))
#define KGEN_RARE static __attribute__((noinline, unused))

// Tells the CPU that this is a waiting loop.
KGEN_INLINE void kgen_pause(void)
{
#if defined(__x86_64__)
    __asm__ volatile("pause");
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

// The place may lie past the end of the array.
KGEN_INLINE void kgen_prefetch_ahead(const char *from, int64_t bytes)
{
    __builtin_prefetch((const void *)((uintptr_t)from + bytes));
}

// Whether the CPU keeps up by itself with a fold that does little but load. AMD's do, and requests that run ahead of
// their prefetcher make such a fold take up to a fifth longer.
KGEN_INLINE bool kgen_prefetcher_keeps_up(void)
{
#if defined(__x86_64__)
    return __builtin_cpu_is("amd");
#else
    return false;
#endif
}

// Stores a vector at an address that is a multiple of its size, past the caches where the CPU can.
KGEN_INLINE void kgen_stream_vector(void *to, const void *vector, size_t size)
{
#if KGEN_AVX
    typedef char bytes __attribute__((vector_size(KGEN_VECTOR_BYTES)));
    if (size == sizeof(bytes)) {
        bytes v;
        memcpy(&v, vector, size);
        __asm__("vmovntdq %1, %0" : "=m"(*(bytes *)to) : "v"(v));
        return;
    }
#endif
    memcpy(to, vector, size);
}

// Makes this thread's streamed lines visible to the others.
KGEN_INLINE void kgen_stream_fence(void)
{
#if KGEN_AVX
    __asm__ volatile("sfence" ::: "memory");
#endif
}

// A thread's rounding mode and treatment of subnormals.
KGEN_INLINE uint64_t kgen_float_mode(void)
{
    uint64_t mode = 0;
#if defined(__x86_64__)
    mode = __builtin_ia32_stmxcsr();
#elif defined(__aarch64__)
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
#endif
    return mode;
}

KGEN_INLINE void kgen_set_float_mode(uint64_t mode)
{
#if defined(__x86_64__)
    __builtin_ia32_ldmxcsr((unsigned)mode);
#elif defined(__aarch64__)
    __asm__ volatile("msr fpcr, %0" : : "r"(mode));
#else
    (void)mode;
#endif
}
