// Finds elements in strided arrays, and moves them a pack at a time.
//
// A kernel takes one struct of 8-byte words, which the launcher fills in the order declared.
#pragma once

#include "math.cuh"

namespace kgen {

constexpr int MAX_AXES = 16;

// Where each operand has its element.
template <int OPERANDS> struct Places {
    char *at[OPERANDS];
};

template <int OPERANDS> struct Axis {
    uint64 extent, magic, shift;  // the last two divide by the first, for positions of one width
    int64 stride[OPERANDS];       // in bytes

    KGEN_DEVICE uint32 divide(uint32 n) const { return (__umulhi(n, uint32(magic)) + n) >> shift; }
    KGEN_DEVICE uint64 divide(uint64 n) const { return (__umul64hi(n, magic) + n) >> shift; }

    KGEN_DEVICE Places<OPERANDS> moved(Places<OPERANDS> places, int64 steps) const
    {
        KGEN_UNROLL for (int k = 0; k < OPERANDS; k++)
            places.at[k] += steps * stride[k];
        return places;
    }
};

// Offsets have the width of the positions that they come from.
KGEN_DEVICE int32 offset_of(uint32 position, int64 stride) { return int32(position) * int32(stride); }
KGEN_DEVICE int64 offset_of(uint64 position, int64 stride) { return int64(position) * stride; }

template <int OPERANDS> struct Layout {
    int64 size, ndim;
    Axis<OPERANDS> axis[MAX_AXES];  // the innermost first, and at least one

    // Moves K sets of places on to as many positions.
    template <int K, class Index> KGEN_DEVICE void locate(Places<OPERANDS> (&places)[K], Index (&position)[K]) const
    {
        decltype(offset_of(Index(), 0)) offset[K][OPERANDS] = {};
        const int last = int(ndim) - 1;
        KGEN_NO_UNROLL for (int d = 0; d < last; d++) {
            KGEN_UNROLL for (int i = 0; i < K; i++) {
                const Index outer = axis[d].divide(position[i]), own = position[i] - outer * Index(axis[d].extent);
                KGEN_UNROLL for (int k = 0; k < OPERANDS; k++)
                    offset[i][k] += offset_of(own, axis[d].stride[k]);
                position[i] = outer;
            }
        }
        KGEN_UNROLL for (int i = 0; i < K; i++)
            KGEN_UNROLL for (int k = 0; k < OPERANDS; k++)
                places[i].at[k] += offset[i][k] + offset_of(position[i], axis[last].stride[k]);
    }

    template <class Index> KGEN_DEVICE Places<OPERANDS> locate(Places<OPERANDS> start, Index position) const
    {
        Places<OPERANDS> places[1] = {start};
        Index positions[1] = {position};
        locate(places, positions);
        return places[0];
    }
};

// N elements that are loaded and stored with one instruction, of up to 16 bytes.
template <class T, int N> struct alignas(N * sizeof(T)) Pack {
    T item[N];
};

template <class T, int N> KGEN_DEVICE bool is_aligned(const char *at) { return uint64(at) % sizeof(Pack<T, N>) == 0; }

template <class T, int N> KGEN_DEVICE Pack<T, N> load(const char *at)
{
    return *reinterpret_cast<const Pack<T, N> *>(at);
}

template <class T, int N> KGEN_DEVICE void store(char *at, Pack<T, N> pack)
{
    *reinterpret_cast<Pack<T, N> *>(at) = pack;
}

template <class T, int N> KGEN_DEVICE Pack<T, N> repeat(T item)
{
    Pack<T, N> pack;
    KGEN_UNROLL for (int i = 0; i < N; i++)
        pack.item[i] = item;
    return pack;
}

template <class Index = uint64> KGEN_DEVICE Index thread_number() { return Index(blockIdx.x) * BLOCK + threadIdx.x; }

// Where each thread takes K pieces of work, a block's threads take turns.
template <int K, class Index> KGEN_DEVICE Index piece_number(int i)
{
    return (Index(blockIdx.x) * K + i) * BLOCK + threadIdx.x;
}

}  // namespace kgen
