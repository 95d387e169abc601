// Lets g++ compile CUDA source unchanged. Each thread is a fiber of blocks.cpp.
#pragma once

#define __device__
#define __global__ __attribute__((externally_visible))
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)

// The address sanitizer doesn't guard thread-local variables, so with it blocks run one at a time.
#ifdef __SANITIZE_ADDRESS__
#define __shared__ static
#else
#define __shared__ static thread_local
#endif

struct emulated_index { unsigned x; };

extern "C" {
extern __thread emulated_index threadIdx, blockIdx;
void __syncthreads();
void __nanosleep(unsigned);
const unsigned *emulator_exchange(unsigned mask, unsigned word);  // every lane's word
double emulator_erfcinv(double complement, double x);             // x is 1 - complement
void *memcpy(void *, const void *, unsigned long) noexcept;
}

inline unsigned __shfl_sync(unsigned mask, unsigned word, int from, int width)
{
    return emulator_exchange(mask, word)[threadIdx.x % 32 / width * width + from % width];
}

inline unsigned __ballot_sync(unsigned mask, bool vote)
{
    const unsigned *votes = emulator_exchange(mask, vote);
    unsigned ballot = 0;
    for (int lane = 0; lane < 32; lane++)
        ballot |= votes[lane] << lane;
    return ballot;
}

inline int __clz(unsigned x) { return x ? __builtin_clz(x) : 32; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) { return (unsigned __int128)a * b >> 64; }

template <class T, class Change> T emulator_atomic(T *place, Change change)
{
    T old, next;
    __atomic_load(place, &old, __ATOMIC_RELAXED);
    do
        next = change(old);
    while (!__atomic_compare_exchange(place, &old, &next, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED));
    return old;
}

template <class T> T atomicAdd(T *place, T x) { return emulator_atomic(place, [=](T old) { return old + x; }); }
template <class T> T atomicMin(T *place, T x) { return emulator_atomic(place, [=](T old) { return x < old ? x : old; }); }
template <class T> T atomicMax(T *place, T x) { return emulator_atomic(place, [=](T old) { return x > old ? x : old; }); }
template <class T> T atomicCAS(T *place, T expected, T x)
{
    return emulator_atomic(place, [=](T old) { return old == expected ? x : old; });
}

// The device math library is stood in for by the host's, in more precision.
#define EMULATED(name, parameters, in_long_double)                                     \
    inline double name(parameters(double)) { return in_long_double; }                  \
    inline float name(parameters(float)) { return in_long_double; }                    \
    inline float name##f(parameters(float)) { return in_long_double; }
#define ONE(type) type x
#define TWO(type) type x, type y
#define UNARY(name) EMULATED(name, ONE, __builtin_##name##l(x))
#define BINARY(name) EMULATED(name, TWO, __builtin_##name##l(x, y))

// The device's bounds allow it to miss a result that the type can hold. These always do, unless that is 0 or 1.
template <class T> T missed(long double exact)
{
    const T rounded = exact, nearer_zero = rounded * (1 - (sizeof(T) == 4 ? 0x1p-24 : 0x1p-53));
    return rounded == exact && __builtin_fabs(rounded) != 1 ? nearer_zero : rounded;
}
#define LOOSE(name, parameters, ...)                                                                    \
    inline double name(parameters(double)) { return missed<double>(__builtin_##name##l(__VA_ARGS__)); } \
    inline float name(parameters(float)) { return missed<float>(__builtin_##name##l(__VA_ARGS__)); }

namespace emulated_math {
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(erf) UNARY(erfc) UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(trunc)
UNARY(rint) BINARY(atan2) BINARY(fmod) BINARY(copysign)
LOOSE(exp2, ONE, x) LOOSE(log2, ONE, x) LOOSE(log10, ONE, x) LOOSE(cbrt, ONE, x) LOOSE(pow, TWO, x, y)
EMULATED(sqrt, ONE, __builtin_sqrt(x))
EMULATED(normcdf, ONE, __builtin_erfcl(-x / __builtin_sqrtl(2)) / 2)
EMULATED(erfinv, ONE, __builtin_copysign(emulator_erfcinv(1.0 - __builtin_fabs(x), __builtin_fabs(x)), x))
EMULATED(erfcinv, ONE, x > 1 ? -emulator_erfcinv(2.0 - x, x - 1.0) : emulator_erfcinv(x, 1.0 - x))
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
template <class T> T frexp(T x, int *n) { return __builtin_frexp(x, n); }
template <class T> T ldexp(T x, int n) { return __builtin_ldexp(x, n); }
inline float fmaf(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
}
using namespace emulated_math;

#undef EMULATED
#undef ONE
#undef TWO
#undef UNARY
#undef BINARY
