// The map skeleton. `Op::map<N>` computes N elements at some places.
#pragma once

#include "layout.cuh"

namespace kgen {

template <int OPERANDS> struct MapCall {
    Places<OPERANDS> data;    // null for an input that is a number
    uint64 number[OPERANDS];  // its bits
    Layout<OPERANDS> layout;

    template <class T, int N> KGEN_DEVICE Pack<T, N> fetch(Places<OPERANDS> places, int k) const
    {
        if (!data.at[k])
            return repeat<T, N>(bit_cast<T>(Bits<T>(number[k])));
        if (N > 1 && layout.axis[0].stride[k] == 0)
            return repeat<T, N>(load<T, 1>(places.at[k]).item[0]);
        return load<T, N>(places.at[k]);
    }
};

// One axis, along which each operand is aligned and dense, or repeats one element.
template <class Op> KGEN_DEVICE void map_contiguous(const typename Op::Call &call)
{
    const uint64 first = thread_number() * Op::PACK, size = call.layout.size;
    if (first + Op::PACK <= size)
        Op::template map<Op::PACK>(call, call.layout.locate(call.data, first));
    else
        KGEN_NO_UNROLL for (uint64 i = first; i < size; i++)
            Op::template map<1>(call, call.layout.locate(call.data, i));
}

// Any axes. If N > 1, the innermost is like that of map_contiguous, and holds whole packs.
template <class Op, int N, class Index> KGEN_DEVICE void map_strided(const typename Op::Call &call)
{
    const Index first = thread_number<Index>() * N;
    if (first < Index(call.layout.size))
        Op::template map<N>(call, call.layout.locate(call.data, first));
}

}  // namespace kgen
