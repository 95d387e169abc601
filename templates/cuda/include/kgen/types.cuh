// The dtypes, under their own names, and conversions between them. No host header is needed.
#pragma once

#ifdef KGEN_FLOAT16
#include <cuda_fp16.h>
#endif

#include "tuning.cuh"

#define KGEN_DEVICE __device__ __forceinline__
// Asking for only two blocks at once keeps ptxas from spilling registers to fit more.
#define KGEN_KERNEL extern "C" __global__ __launch_bounds__(kgen::BLOCK, 2) void
#define KGEN_UNROLL _Pragma("unroll")
#define KGEN_UNROLL_SOME _Pragma("unroll 8")
#define KGEN_NO_UNROLL _Pragma("unroll 1")
#define KGEN_INFINITY kgen::bit_cast<float>(0x7f800000)
#define KGEN_NAN kgen::bit_cast<float>(0x7fc00000)

namespace kgen {

using int8 = signed char;
using int16 = short;
using int32 = int;
using int64 = long long;
using uint8 = unsigned char;
using uint16 = unsigned short;
using uint32 = unsigned;
using uint64 = unsigned long long;
using float32 = float;
using float64 = double;

// These exist only in memory: `working` gives the value to compute with.
struct float16 { uint16 bits; };
struct bfloat16 { uint16 bits; };
struct float8_e4m3fn { uint8 bits; };
struct float8_e5m2 { uint8 bits; };
struct bool8 { uint8 bits; };

// The bits of a float's fraction, its exponent's bias, and the codes without a sign that overflow and NaN become.
template <class T> struct Format;
template <> struct Format<float16> { enum : uint32 { FRACTION = 10 }; };
template <> struct Format<bfloat16> { enum : uint32 { FRACTION = 7 }; };
template <> struct Format<float8_e4m3fn> { enum : uint32 { FRACTION = 3, BIAS = 7, BEYOND = 0x7f, NO_NUMBER = 0x7f }; };
template <> struct Format<float8_e5m2> { enum : uint32 { FRACTION = 2, BIAS = 15, BEYOND = 0x7c, NO_NUMBER = 0x7e }; };

constexpr int WARP = 32;  // threads

template <class A, class B> constexpr bool is_same = false;
template <class A> constexpr bool is_same<A, A> = true;

template <int SIZE> struct Unsigned;
template <> struct Unsigned<1> { using type = uint8; };
template <> struct Unsigned<2> { using type = uint16; };
template <> struct Unsigned<4> { using type = uint32; };
template <> struct Unsigned<8> { using type = uint64; };
template <class T> using Bits = typename Unsigned<sizeof(T)>::type;

template <class To, class From> KGEN_DEVICE To bit_cast(From from)
{
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

template <class T> KGEN_DEVICE T working(T x) { return x; }
KGEN_DEVICE bool working(bool8 x) { return x.bits != 0; }
KGEN_DEVICE float32 working(bfloat16 x) { return bit_cast<float32>(uint32(x.bits) << 16); }
#ifdef KGEN_FLOAT16
KGEN_DEVICE float32 working(float16 x) { return __half2float(__ushort_as_half(x.bits)); }
#endif

template <class T> KGEN_DEVICE float32 from_float8(T x)
{
    using F = Format<T>;
    const uint32 size = x.bits & 0x7f, sign = uint32(x.bits >> 7) << 31;
    const uint32 not_finite = size == F::BEYOND && size != F::NO_NUMBER ? 0x7f800000 : 0x7fc00000;
    const float32 finite = bit_cast<float32>(size << (23 - F::FRACTION)) * bit_cast<float32>((254 - F::BIAS) << 23);
    return bit_cast<float32>(sign | (size >= F::BEYOND ? not_finite : bit_cast<uint32>(finite)));
}

KGEN_DEVICE float32 working(float8_e4m3fn x) { return from_float8(x); }
KGEN_DEVICE float32 working(float8_e5m2 x) { return from_float8(x); }

// Adding a power of two rounds the value to T's precision, and leaves the significand in the sum's low bits.
template <class T> KGEN_DEVICE T to_float8(float32 x)
{
    using F = Format<T>;
    const uint32 bits = bit_cast<uint32>(x), least = (128 - F::BIAS) << 23, shift = 23 - F::FRACTION;
    const uint32 beyond = (F::BEYOND << shift) + least - (1 << 23);
    const uint32 size = (bits & 0x7fffffff) < beyond ? bits & 0x7fffffff : beyond;
    const uint32 binade = size < least ? least : size & 0x7f800000;
    const uint32 sum = bit_cast<uint32>(bit_cast<float32>(size) + bit_cast<float32>(binade + (shift << 23)));
    return {uint8((x != x ? F::NO_NUMBER : ((binade - least) >> shift) + (sum & 0xff)) | bits >> 31 << 7)};
}

// A float whose NaNs keep their bits on the way to float32 and back, for kernels that view it as another dtype.
template <class T> struct Exact {
    using Plain = T;
    static constexpr uint32 PAYLOAD = (1 << Format<T>::FRACTION) - 1, SHIFT = 23 - Format<T>::FRACTION;
    static constexpr uint32 SIGN = 8 * sizeof(T) - 1, ALL_BUT_SIGN = (1 << SIGN) - 1;
    Bits<T> bits;
};
template <class T> constexpr bool is_exact = false;
template <class T> constexpr bool is_exact<Exact<T>> = true;

template <class T> KGEN_DEVICE float32 working(Exact<T> x)
{
    const float32 value = working(T{x.bits});
    const uint32 nan = uint32(x.bits) >> x.SIGN << 31 | 0x7f800000 | (x.bits & x.PAYLOAD) << x.SHIFT;
    return value != value ? bit_cast<float32>(nan) : value;
}

// Narrows so that a second rounding, to 16 bits or 8, gives what a single one would: the bits that
// are dropped leave their trace in the lowest bit that is kept.
template <class T> KGEN_DEVICE float32 sticky(T x) { return float32(x); }
KGEN_DEVICE float32 sticky(float64 x)
{
    const uint64 bits = bit_cast<uint64>(x), dropped = (1ull << 40) - 1;
    return float32(bit_cast<float64>((bits & ~dropped) | (bits & dropped ? dropped + 1 : 0)));
}

template <class To, class From> KGEN_DEVICE To convert(From from)
{
    if constexpr (is_same<To, From>) {
        return from;
    } else if constexpr (is_same<To, bool8>) {
        return {bool(working(from))};
    } else if constexpr (is_exact<To>) {
        const float32 x = sticky(working(from));
        const uint32 bits = bit_cast<uint32>(x), payload = bits >> To::SHIFT & To::PAYLOAD;
        const bool has_payload = x != x && payload && !is_same<typename To::Plain, float8_e4m3fn>;
        const uint32 nan = bits >> 31 << To::SIGN | (To::ALL_BUT_SIGN & ~To::PAYLOAD) | payload;
        return {has_payload ? Bits<To>(nan) : convert<typename To::Plain>(x).bits};
    } else if constexpr (is_same<To, float8_e4m3fn> || is_same<To, float8_e5m2>) {
        return to_float8<To>(sticky(working(from)));
    } else if constexpr (is_same<To, bfloat16>) {
        const float32 x = sticky(working(from));
        const uint32 bits = bit_cast<uint32>(x);
        return {uint16((x != x ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
#ifdef KGEN_FLOAT16
    } else if constexpr (is_same<To, float16>) {
        return {__half_as_ushort(__float2half_rn(sticky(working(from))))};
#endif
    } else {
        return To(working(from));
    }
}

// A value of the dtype T, in the type that it is computed in.
template <class T, class From> KGEN_DEVICE auto as(From from) { return working(convert<T>(from)); }

// NumPy's `view`, of a value in the type that it is computed in.
template <class To, class From, class Held> KGEN_DEVICE auto bit_view(Held x)
{
    return working(bit_cast<To>(convert<From>(x)));
}

// Threads past the end of their operands have the null address.
template <class T> KGEN_DEVICE auto element_at(int64 address) { return working(address ? *(const T *)address : T{}); }

}  // namespace kgen
