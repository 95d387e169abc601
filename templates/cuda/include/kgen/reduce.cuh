// The reduce skeleton.
#pragma once

#include "fold.cuh"

namespace kgen {

// Writes a slot's result, or keeps its chunk's total for a merge.
template <class Op> KGEN_DEVICE void deliver(const typename Op::Call &call, Share share, typename Op::total all)
{
    if (call.chunks == 1)
        Op::finish(all, call.slots.locate(call.data, uint64(share.slot)), call.range.size);
    else
        static_cast<typename Op::total *>(call.partials)[share.slot * call.chunks + share.chunk] = all;
}

// A group of lanes folds up to `length` elements from `first` on. That is the same for a whole warp.
template <class Op>
KGEN_DEVICE typename Op::total fold_span(const Row<Op> &row, int64 first, int64 length, int64 end, int lane, int width)
{
    constexpr int N = Op::PACK, PACKS = Op::COMMUTATIVE ? ITEMS / N : 1;
    auto all = nothing<Op>();
    for (int64 i = 0; i < length; i += PACKS * width * N) {
        typename Op::state s[PACKS][N];
        row.read_packs(s, first + i + lane * N, width * N, minimum(end, first + length));
        KGEN_UNROLL for (int k = 1; k < PACKS * N; k++)
            s[0][0] = Op::apply(s[0][0], s[k / N][k % N]);
        all = Op::combine(all, Op::COMMUTATIVE ? Op::widen(s[0][0]) : fold_lanes<Op>(Op::widen(s[0][0]), lane, width));
    }
    return Op::COMMUTATIVE ? fold_lanes<Op>(all, lane, width) : all;
}

// Many rows: a group of lanes for each.
template <class Op> KGEN_DEVICE void reduce_rows(const typename Op::Call &call)
{
    const int width = int(call.width), lane = threadIdx.x % width;
    const Share share(thread_number() / width, call.slots.size);
    const int64 end = share.chunk == 0 ? call.range.size : 0;
    const auto all = fold_span(Row<Op>(call, share.slot), 0, call.range.size, end, lane, width);
    if (lane == 0 && share.chunk == 0)
        deliver<Op>(call, share, all);
}

// A few long rows: a block for each chunk, and a warp for each part of that.
template <class Op> KGEN_DEVICE void reduce_long_rows(const typename Op::Call &call)
{
    __shared__ typename Op::total parts[WARPS];
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const Share share(blockIdx.x, call.slots.size);
    const int64 length = call.chunk_length / WARPS, first = (share.chunk * WARPS + warp) * length;
    auto all = fold_span(Row<Op>(call, share.slot), first, length, call.range.size, lane, WARP);
    if (lane == 0)
        parts[warp] = all;
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int w = 1; w < WARPS; w++)
            all = Op::combine(all, parts[w]);
        deliver<Op>(call, share, all);
    }
}

// C > 1: a thread for each slot and chunk.
template <class Op> KGEN_DEVICE void reduce_columns(const typename Op::Call &call)
{
    const Share share(thread_number(), call.slots.size);
    if (share.chunk < call.chunks)
        deliver<Op>(call, share, fold_column<Op>(call, share));
}

// A group of lanes folds `chunk_length` of a slot's earlier partials, each lane a run of them.
template <class Op> KGEN_DEVICE void reduce_merge(const typename Op::Call &call)
{
    const int width = int(call.width), lane = threadIdx.x % width;
    const Share share(thread_number() / width, call.slots.size);
    const auto *earlier = static_cast<const typename Op::total *>(call.earlier) + share.slot * call.earlier_chunks;
    const int64 run = call.chunk_length / width, first = share.chunk * call.chunk_length + lane * run;
    auto all = nothing<Op>();
    for (int64 i = first; i < minimum(first + run, call.earlier_chunks); i++)
        all = Op::combine(all, earlier[i]);
    all = fold_lanes<Op>(all, lane, width);
    if (lane == 0 && share.chunk < call.chunks)
        deliver<Op>(call, share, all);
}

}  // namespace kgen
