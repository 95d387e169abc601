// The dtypes, under their own names, and conversions between them. No host header is needed.
#pragma once

#ifdef KGEN_FLOAT16
#include <cuda_fp16.h>
#endif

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
struct bool8 { uint8 bits; };

constexpr int BLOCK = 256, WARP = 32;  // threads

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

// Narrows so that a second rounding, to 16 bits, gives what a single one would: the bits that are
// dropped leave their trace in the lowest bit that is kept.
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

// Threads past the end of their operands have the null address.
template <class T> KGEN_DEVICE auto element_at(int64 address) { return working(address ? *(const T *)address : T{}); }

}  // namespace kgen
