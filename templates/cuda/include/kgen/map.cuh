// The map skeleton. `Op::fetch<N>` loads N elements at some places, and `Op::map` computes and stores them.
#pragma once

#include "layout.cuh"

namespace kgen {

template <int OPERANDS> struct MapCall {
    using Places = kgen::Places<OPERANDS>;

    Places data;              // null for an input that is a number
    uint64 number[OPERANDS];  // its bits
    Layout<OPERANDS> layout;

    template <class T, int N> KGEN_DEVICE Pack<T, N> fetch(Places places, int k) const
    {
        if (!data.at[k])
            return repeat<T, N>(bit_cast<T>(Bits<T>(number[k])));
        if (N > 1 && layout.axis[0].stride[k] == 0)
            return repeat<T, N>(load<T, 1>(places.at[k]).item[0]);
        return load<T, N>(places.at[k]);
    }
};

template <class Op, int N> KGEN_DEVICE void map_at(const typename Op::Call &call, uint64 position)
{
    const auto places = call.layout.axis[0].moved(call.data, position);
    Op::map(Op::template fetch<N>(call, places), places);
}

// One axis, along which each operand is aligned and dense, or repeats one element.
template <class Op> KGEN_DEVICE void map_contiguous(const typename Op::Call &call)
{
    const uint64 first = thread_number() * Op::PACK, size = call.layout.size;
    if (first + Op::PACK <= size)
        map_at<Op, Op::PACK>(call, first);
    else
        KGEN_NO_UNROLL for (uint64 i = first; i < size; i++)
            map_at<Op, 1>(call, i);
}

// Any axes, K packs to a thread. If N > 1, the innermost is like that of map_contiguous, and holds whole packs.
template <class Op, int K, int N, class Index> KGEN_DEVICE void map_strided(const typename Op::Call &call)
{
    const Index packs = Index(call.layout.size) / N;
    typename Op::Call::Places places[K];
    typename Op::template inputs<N> given[K];
    Index positions[K];
    if (piece_number<K, Index>(0) >= packs)
        return;
    KGEN_UNROLL for (int i = 0; i < K; i++) {  // a piece past the end loads the first one's inputs again
        positions[i] = piece_number<K, Index>(piece_number<K, Index>(i) < packs ? i : 0) * N;
        places[i] = call.data;
    }
    call.layout.locate(places, positions);
    KGEN_UNROLL for (int i = 0; i < K; i++)
        given[i] = Op::template fetch<N>(call, places[i]);
    KGEN_UNROLL for (int i = 0; i < K; i++)
        if (piece_number<K, Index>(i) < packs)
            Op::map(given[i], places[i]);
}

}  // namespace kgen
