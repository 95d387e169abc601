// The primitives that are neither an operator nor in the device math library.
#pragma once

#include "types.cuh"

namespace kgen {

template <class T> constexpr bool is_float = is_same<T, float32> || is_same<T, float64>;
template <class T> constexpr bool is_signed = T(-1) < T(0);

// Integers wrap, which C++ promises only for unsigned ones that aren't promoted to int.
template <class T> KGEN_DEVICE auto wrapping(T x) { return Bits<T>(x) + 0u; }
template <class T> KGEN_DEVICE T add(T x, T y) { return T(wrapping(x) + wrapping(y)); }
template <class T> KGEN_DEVICE T subtract(T x, T y) { return T(wrapping(x) - wrapping(y)); }
template <class T> KGEN_DEVICE T multiply(T x, T y) { return T(wrapping(x) * wrapping(y)); }
template <class T> KGEN_DEVICE T negate(T x) { return subtract(T(0), x); }

template <class T> KGEN_DEVICE bool is_negative(T x)
{
    if constexpr (is_signed<T>)
        return x < 0;
    else
        return false;
}

template <class T> KGEN_DEVICE T absolute(T x) { return is_negative(x) ? negate(x) : x; }

template <class T> KGEN_DEVICE T shift_left(T x, T count)
{
    return Bits<T>(count) < 8 * sizeof(T) ? T(wrapping(x) << count) : T(0);
}

template <class T> KGEN_DEVICE T shift_right(T x, T count)
{
    return Bits<T>(count) < 8 * sizeof(T) ? T(x >> count) : T(-is_negative(x));
}

// A negative exponent gives the integer part of the true result, and 0 for a base of 0.
template <class T> KGEN_DEVICE T power(T base, T exponent)
{
    T result = !is_negative(exponent) || absolute(base) == 1;
    for (Bits<T> rest = exponent; rest; rest >>= 1, base = multiply(base, base))
        result = rest & 1 ? multiply(result, base) : result;
    return result;
}

// A NaN wins, and +0 counts as above -0.
template <class T> KGEN_DEVICE T maximum(T x, T y)
{
    if constexpr (is_float<T>)
        return x == y ? bit_cast<T>(bit_cast<Bits<T>>(x) & bit_cast<Bits<T>>(y)) : x > y || x != x ? x : y;
    else
        return x > y ? x : y;
}

template <class T> KGEN_DEVICE T minimum(T x, T y)
{
    if constexpr (is_float<T>)
        return x == y ? bit_cast<T>(bit_cast<Bits<T>>(x) | bit_cast<Bits<T>>(y)) : x < y || x != x ? x : y;
    else
        return x < y ? x : y;
}

// NumPy's // and %.
template <class T> KGEN_DEVICE T floor_divide(T x, T y)
{
    if constexpr (is_float<T>) {
        const T rest = fmod(x, y), nearly_whole = (x - rest) / y - T(rest != 0 && (rest < 0) != (y < 0));
        const T below = floor(nearly_whole);
        return y == 0 ? x / y : copysign(nearly_whole - below > T(0.5) ? below + 1 : below, x / y);
    } else {
        if (y == 0 || (is_signed<T> && y == T(-1)))
            return multiply(x, y);
        return T(x / y - (x % y != 0 && is_negative(x) != is_negative(y)));
    }
}

template <class T> KGEN_DEVICE T modulo(T x, T y)
{
    if constexpr (is_float<T>) {
        const T rest = fmod(x, y);
        return copysign(rest != 0 && (rest < 0) != (y < 0) ? rest + y : rest, y);
    } else {
        return y == 0 ? y : subtract(x, multiply(floor_divide(x, y), y));
    }
}

template <class T> KGEN_DEVICE T sigmoid(T x)
{
    const T small = exp(-fabs(x));
    return (x < 0 ? small : T(1)) / (1 + small);
}

// Far out on the left, sigmoid(x) is subnormal before the product is.
template <class T> KGEN_DEVICE T silu(T x)
{
    if (x < -80) {
        const T held = x < -2000 ? T(-2000) : x, root = exp(held / 2);
        return held * root * root;
    }
    return x * sigmoid(x);
}

// The device library's bounds leave room to miss a result that the type can hold. These six find it exactly.

// x = 2^n m, with m about 1. Returns m.
template <class T> KGEN_DEVICE T near_one(T x, int &n)
{
    const T m = frexp(x, &n);
    return m < T(0.7071) ? n--, m + m : m;
}

template <class T> KGEN_DEVICE T binary_log(T x)
{
    int n;
    const T m = near_one(x, n);
    return n + log2(m);
}

template <class T> KGEN_DEVICE T decimal_log(T x)
{
    const T high = 1233.0 / 4096, low = 4.6050389811952137e-6;  // log10(2); the first has exact multiples
    int n;
    const T m = near_one(x, n);
    return n * high + (n * low + log10(m));
}

template <class T> KGEN_DEVICE T binary_exp(T x)
{
    return x == rint(x) && fabs(x) < 2000 ? ldexp(T(1), int(x)) : exp2(x);
}

// What rounding took from a * b.
template <class T> KGEN_DEVICE T product_error(T a, T b) { return fma(a, b, -(a * b)); }

template <class T> KGEN_DEVICE T hypotenuse(T x, T y)
{
    const T large = maximum(fabs(x), fabs(y));
    if (!(large > 0 && large < KGEN_INFINITY))
        return fabs(x) == KGEN_INFINITY || fabs(y) == KGEN_INFINITY ? KGEN_INFINITY : large;
    int n;
    const T a = frexp(large, &n), b = ldexp(minimum(fabs(x), fabs(y)), -n), near = sqrt(a * a + b * b);
    const T lost = product_error(a, a) + product_error(b, b) - product_error(near, near);
    return ldexp(near + (((a * a - near * near) + b * b) + lost) / (near + near), n);
}

template <class T> KGEN_DEVICE T cube_root(T x)
{
    const bool is_tiny = fabs(x) < T(0x1p-60);  // the residual would underflow
    const T scaled = is_tiny ? x * T(0x1p90) : x, near = cbrt(scaled), square = near * near;
    const T residual = fma(-square, near, scaled) - product_error(near, near) * near;
    return x == 0 || fabs(x) == KGEN_INFINITY ? x : (near + residual / (3 * square)) * T(is_tiny ? 0x1p-30 : 1);
}

// A result that fits is a whole power of x, or of an exact square root of it, or of one of that.
template <class T> KGEN_DEVICE T float_power(T x, T y)
{
    constexpr T MOST = 1100;  // past this, only a power of 1 fits
    bool is_exact = x != 0 && x != 1 && fabs(y) < MOST;
    T base = x, n = y, result = 1;
    for (int roots = 0; is_exact && n != rint(n); roots++, n += n) {
        const T root = sqrt(base);
        is_exact = fma(root, root, -base) == 0 && roots < 10;
        base = root;
    }
    if (is_exact && n < 0) {
        is_exact = fma(1 / base, base, T(-1)) == 0;
        base = 1 / base;
    }
    for (int rest = is_exact ? int(fabs(n)) : 0; is_exact && rest; rest >>= 1, base *= base) {
        is_exact = (rest == 1 || product_error(base, base) == 0) && (!(rest & 1) || product_error(result, base) == 0);
        result = rest & 1 ? result * base : result;
    }
    return is_exact ? result : pow(x, y);
}

}  // namespace kgen
