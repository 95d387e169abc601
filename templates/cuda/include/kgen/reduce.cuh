// The reduce skeleton.
#pragma once

#include "sequential.cuh"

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
    const int step = width * Op::PACK, in_warp = threadIdx.x % WARP;
    auto all = nothing<Op>();
    KGEN_NO_UNROLL for (int64 i = 0; i < length; i += Op::PACKS * step) {
        const auto own = fold_batch<Op>(row.batch(first + i + lane * Op::PACK, step, end));
        all = Op::combine(all, Op::COMMUTATIVE ? own : fold_lanes<Op>(own, in_warp, width));
    }
    return Op::COMMUTATIVE ? fold_lanes<Op>(all, in_warp, width) : all;
}

// Many rows: a group of lanes for each.
template <class Op> KGEN_DEVICE void reduce_rows(const typename Op::Call &call)
{
    const Team team(call.width);
    const Row<Op> row(call, team.number);
    const bool is_idle = team.number >= call.slots.size;
    const auto all = fold_span(row, 0, row.reach(), is_idle ? 0 : row.reach(), team.lane, team.width);
    if (team.lane == 0 && !is_idle)
        Op::finish(all, row.start, call.range.size);
}

// A few long rows: a block for each chunk, and a warp for each part of that.
template <class Op> KGEN_DEVICE void reduce_long_rows(const typename Op::Call &call)
{
    const Share share(blockIdx.x, call.slots.size);
    const Row<Op> row(call, share.slot);
    const int64 length = call.chunk_length / WARPS, first = (share.chunk * WARPS + threadIdx.x / WARP) * length;
    const auto all = fold_warps<Op>(fold_span(row, first, length, first + length, threadIdx.x % WARP, WARP), WARPS);
    if (threadIdx.x == 0)
        deliver<Op>(call, share, all);
}

// C > 1, or very short rows: a thread for each slot and chunk. The chunks of `width` slots are neighbours, so
// that a warp reads one stretch of a narrow block.
template <class Op> KGEN_DEVICE void reduce_columns(const typename Op::Call &call)
{
    const Share within(thread_number(), call.width), group(within.chunk, call.chunks);
    Share share = within;
    share.slot += group.chunk * call.width, share.chunk = group.slot;
    if (share.slot < call.slots.size)
        deliver<Op>(call, share, fold_column<Op>(call, share));
}

// A team folds `chunk_length` of a slot's earlier partials, each thread a run of them.
template <class Op> KGEN_DEVICE void reduce_merge(const typename Op::Call &call)
{
    const Team team(call.width);
    const Share share(team.number, call.slots.size);
    const auto *earlier = static_cast<const typename Op::total *>(call.earlier) + share.slot * call.earlier_chunks;
    const int64 run = call.chunk_length >> exponent_of(team.width);
    const int64 first = share.chunk * call.chunk_length + team.lane * run;
    const int64 end = minimum(first + run, call.earlier_chunks);
    auto all = nothing<Op>();
    KGEN_NO_UNROLL for (int64 i = first; i < end; i += 4) {
        typename Op::total four[4];
        KGEN_UNROLL for (int k = 0; k < 4; k++)
            four[k] = i + k < end ? earlier[i + k] : nothing<Op>();
        KGEN_UNROLL for (int k = 0; k < 4; k++)
            all = Op::combine(all, four[k]);
    }
    all = fold_team<Op>(all, team);
    if (team.lane == 0 && share.chunk < call.chunks)
        deliver<Op>(call, share, all);
}

}  // namespace kgen
