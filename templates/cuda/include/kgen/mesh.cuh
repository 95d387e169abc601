// The mesh skeleton. `Op::fetch<N>` loads N elements from `data` or `value`, and `Op::put` takes them to the other.
#pragma once

#include "layout.cuh"

namespace kgen {

constexpr uint64 NO_FAILURE = ~0ull;

// The places in `data` of an axis's positions. A negative one is left out.
struct Targets {
    const int64 *table;  // null for an axis that is kept whole
    int64 batch_step;
};

struct MeshCall {
    Places<2> data;         // and value
    const uint64 *failure;  // set by the check of the indices, if there are any
    int64 zeroes;           // after a failure, `value` is cleared
    Axis<2> batch;          // its extent is the size of one batch element
    Targets targets[MAX_AXES];
    Layout<2> layout;  // its size counts all the batch
};

// Where K pieces of N elements are in `data` and in `value`. After a failure, no table is read.
template <int K, int N, class Index> struct Pieces {
    decltype(offset_of(Index(), 0)) in_data[K], in_value[K];
    bool is_wanted[K];

    KGEN_DEVICE Pieces(const MeshCall &call, bool failed)
    {
        Index position[K], batch[K];
        KGEN_UNROLL for (int i = 0; i < K; i++) {
            is_wanted[i] = piece_number<K, Index>(i) < Index(call.layout.size) / N;
            position[i] = is_wanted[i] ? piece_number<K, Index>(i) * N : 0;
            batch[i] = call.batch.divide(position[i]);
            position[i] -= batch[i] * Index(call.batch.extent);
            in_data[i] = offset_of(batch[i], call.batch.stride[0]);
            in_value[i] = offset_of(batch[i], call.batch.stride[1]);
        }
        KGEN_NO_UNROLL for (int d = 0; d < int(call.layout.ndim); d++) {
            const Axis<2> &axis = call.layout.axis[d];
            const Targets &targets = call.targets[d];
            Index own[K];
            int64 target[K];
            KGEN_UNROLL for (int i = 0; i < K; i++) {
                const Index outer = axis.divide(position[i]);
                own[i] = position[i] - outer * Index(axis.extent);
                position[i] = outer;
                target[i] = failed ? 0 : own[i];
                if (targets.table && !failed)
                    target[i] = targets.table[batch[i] * Index(targets.batch_step) + own[i]];
            }
            KGEN_UNROLL for (int i = 0; i < K; i++) {
                is_wanted[i] &= target[i] >= 0;
                in_data[i] += offset_of(Index(target[i]), axis.stride[0]);
                in_value[i] += offset_of(own[i], axis.stride[1]);
            }
        }
    }
};

// K packs to a thread. If N > 1, the innermost axis is whole, dense and aligned, and holds whole packs.
template <class Op, int K, int N, class Index> KGEN_DEVICE void mesh(const MeshCall &call)
{
    const bool failed = call.failure && *call.failure != NO_FAILURE;
    if (failed && !call.zeroes)
        return;
    const Pieces<K, N, Index> pieces(call, failed);
    char *const data = call.data.at[0], *const value = call.data.at[1];
    decltype(Op::template fetch<N>(data, value)) given[K] = {};
    KGEN_UNROLL for (int i = 0; i < K; i++)
        if (pieces.is_wanted[i] && !failed)
            given[i] = Op::template fetch<N>(data + pieces.in_data[i], value + pieces.in_value[i]);
    KGEN_UNROLL for (int i = 0; i < K; i++)
        if (pieces.is_wanted[i])
            Op::put(data + pieces.in_data[i], value + pieces.in_value[i], given[i]);
}

// The device's own float32 add flushes subnormal numbers, which cannot matter beside an addend of this size.
KGEN_DEVICE bool outweighs_subnormals(float32 addend) { return !(fabs(addend) < 0x1p-100f); }

// Where there is no atomic add that will do, it goes through a compare-and-swap of the word that holds the place.
template <class T> KGEN_DEVICE void atomic_add(T *place, decltype(working(T())) addend)
{
    if constexpr (is_same<T, float32>)
        if (outweighs_subnormals(addend))
            return void(atomicAdd(place, addend));
    if constexpr (is_same<T, float64>) {
        atomicAdd(place, addend);
    } else if constexpr (sizeof(T) >= 4 && !is_float<T>) {
        atomicAdd(reinterpret_cast<Bits<T> *>(place), Bits<T>(addend));
    } else {
        const int offset = int(reinterpret_cast<uint64>(place) % 4), shift = 8 * offset;
        uint32 *word = reinterpret_cast<uint32 *>(reinterpret_cast<char *>(place) - offset);
        for (uint32 seen = *word, expected = ~seen; seen != expected;) {
            expected = seen;
            const Bits<T> old = Bits<T>(seen >> shift);
            const Bits<T> sum = bit_cast<Bits<T>>(convert<T>(working(bit_cast<T>(old)) + addend));
            if (sum != old)
                seen = atomicCAS(word, expected, expected ^ uint32(old ^ sum) << shift);
        }
    }
}

template <class T, class From, int N> KGEN_DEVICE void atomic_add(char *at, Pack<From, N> addends)
{
    const auto addend = [&](int i) { return convert<decltype(working(T()))>(addends.item[i]); };
#if __CUDA_ARCH__ >= 900
    if constexpr (is_same<T, float32> && N == 4) {
        const float4 four = make_float4(addend(0), addend(1), addend(2), addend(3));
        if (outweighs_subnormals(fminf(fminf(fabs(four.x), fabs(four.y)), fminf(fabs(four.z), fabs(four.w)))))
            return void(atomicAdd(reinterpret_cast<float4 *>(at), four));
    }
#endif
    KGEN_UNROLL for (int i = 0; i < N; i++)
        atomic_add(reinterpret_cast<T *>(at) + i, addend(i));
}

}  // namespace kgen
