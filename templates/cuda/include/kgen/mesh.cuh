// The mesh skeleton. `Op::move<N>` moves N elements between `data` and `value`.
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

// If N > 1, the innermost axis is whole, dense and aligned, and holds whole packs.
template <class Op, int N, class Index> KGEN_DEVICE void mesh(const MeshCall &call)
{
    Index position = thread_number<Index>() * N;
    const bool failed = call.failure && *call.failure != NO_FAILURE;
    if (position >= Index(call.layout.size) || (failed && !call.zeroes))
        return;
    const Index batch = call.batch.divide(position);
    position -= batch * Index(call.batch.extent);
    auto in_data = offset_of(batch, call.batch.stride[0]), in_value = offset_of(batch, call.batch.stride[1]);
    KGEN_NO_UNROLL for (int d = 0; d < int(call.layout.ndim); d++) {
        const Axis<2> &axis = call.layout.axis[d];
        const Targets &targets = call.targets[d];
        const Index outer = axis.divide(position), own = position - outer * Index(axis.extent);
        const int64 target = targets.table && !failed ? targets.table[batch * targets.batch_step + own] : own * !failed;
        if (target < 0)
            return;
        in_data += offset_of(Index(target), axis.stride[0]);
        in_value += offset_of(own, axis.stride[1]);
        position = outer;
    }
    if (failed)
        store(call.data.at[1] + in_value, Pack<typename Op::Value, N>{});
    else
        Op::template move<N>(call.data.at[0] + in_data, call.data.at[1] + in_value);
}

// Types without an atomic add of their own go through a compare-and-swap of the word that holds them.
template <class T> KGEN_DEVICE void atomic_add(T *place, decltype(working(T())) addend)
{
    if constexpr (is_float<T>) {
        atomicAdd(place, addend);
    } else if constexpr (sizeof(T) >= 4) {
        atomicAdd(reinterpret_cast<Bits<T> *>(place), Bits<T>(addend));
    } else {
        const int offset = int(reinterpret_cast<uint64>(place) % 4), shift = 8 * offset;
        uint32 *word = reinterpret_cast<uint32 *>(reinterpret_cast<char *>(place) - offset);
        for (uint32 seen = *word, expected = ~seen; seen != expected;) {
            expected = seen;
            const Bits<T> old = Bits<T>(seen >> shift);
            const Bits<T> sum = bit_cast<Bits<T>>(convert<T>(working(bit_cast<T>(old)) + addend));
            seen = atomicCAS(word, expected, expected ^ uint32(old ^ sum) << shift);
        }
    }
}

}  // namespace kgen
