// The scan skeleton.
//
// At every level, a part is joined to the very result that the part before it ended in. So a sum of terms that
// are not negative never falls, and stays level at a zero.
#pragma once

#include "board.cuh"
#include "sequential.cuh"

namespace kgen {

// The states of a batch's elements. Those that it lacks are the identity.
template <class Op, class B> struct States {
    using state = typename Op::state;
    static constexpr int N = B::PACK;

    state s[B::SIZE];

    KGEN_DEVICE States(const B &batch)
    {
        const auto given = Op::fetch(batch);
        KGEN_UNROLL for (int e = 0; e < B::SIZE; e++)
            s[e] = batch.has(e) ? Op::element(batch, given, e) : Op::init();
    }

    // Scans `count` of them in this thread alone, and returns their fold.
    KGEN_DEVICE state scan_own(int first, int count)
    {
        state own = Op::init();
        KGEN_UNROLL for (int e = first; e < first + count; e++) {
            const state next = e > first ? Op::apply(own, s[e]) : s[e];
            s[e] = Op::EXCLUSIVE ? own : next;
            own = next;
        }
        return own;
    }

    // Scans those of a group of lanes, whose packs take turns along the row, and returns their fold.
    KGEN_DEVICE state scan(int lane, int width)
    {
        state before = Op::init();
        KGEN_UNROLL for (int first = 0; first < B::SIZE; first += N) {
            state own = scan_own(first, N);
            KGEN_UNROLL for (int half = 1; half < WARP; half *= 2) {  // Sklansky's tree
                if (half >= width)
                    break;
                const state earlier = from_lane(own, (lane & ~half) | (half - 1), width);
                if (lane & half) {
                    own = Op::apply(earlier, own);
                    KGEN_UNROLL for (int e = first; e < first + N; e++)
                        s[e] = Op::apply(earlier, s[e]);
                }
            }
            KGEN_UNROLL for (int e = first; e < first + N; e++)
                s[e] = Op::apply(before, s[e]);
            before = Op::apply(before, from_lane(own, width - 1, width));
        }
        return before;
    }

    // Writes each with `near` before it, and any of `far` before that.
    template <class... Totals> KGEN_DEVICE void write(const B &batch, typename Op::total near, Totals... far)
    {
        KGEN_UNROLL for (int e = 0; e < B::SIZE; e++) {
            auto all = Op::combine(near, Op::widen(s[e]));
            ((all = Op::combine(far, all)), ...);
            s[e] = Op::narrow(all);
        }
        Op::store_states(batch, s);
    }
};

// Many rows: a group of lanes for each.
template <class Op, int K, int N> KGEN_DEVICE void scan_rows(const typename Op::Call &call)
{
    const Team team(call.width);
    const Row<Op, K, N> row(call, team.number);
    const int64 end = team.number < call.slots.size ? row.reach() : 0;
    auto before = nothing<Op>();
    KGEN_NO_UNROLL for (int64 first = 0; first < row.reach(); first += team.width * K * N) {
        const auto batch = row.batch(first + team.lane * N, team.width * N, end);
        States<Op, typename Row<Op, K, N>::Batch> states(batch);
        const auto all = states.scan(team.lane, team.width);
        states.write(batch, before);
        before = Op::combine(before, Op::widen(all));
    }
}

// A few long rows, in one pass: a block for each tile, with decoupled look-back. Tiles are handed
// out by ticket, so those that a block waits for have started.
template <class Op> KGEN_DEVICE void scan_long_rows(const typename Op::Call &call)
{
    using total = typename Op::total;
    __shared__ uint32 ticket;
    __shared__ total parts[WARPS], before_tile;
    if (threadIdx.x == 0)
        ticket = atomicAdd(call.tickets, 1u);
    __syncthreads();

    constexpr int STEP = WARP * Op::PACK;
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const Share share(ticket, call.slots.size);
    const Row<Op> row(call, share.slot);
    const auto batch = row.batch((share.chunk * WARPS + warp) * Op::PACKS * STEP + lane * Op::PACK, STEP, row.reach());
    States<Op, typename Row<Op>::Batch> states(batch);
    const auto part = states.scan(lane, WARP);
    if (lane == 0)
        parts[warp] = Op::widen(part);
    __syncthreads();

    total in_tile = nothing<Op>();  // the parts before this warp's, and for the first warp all of them
    KGEN_NO_UNROLL for (int w = 0; w < (warp ? warp : WARPS); w++)
        in_tile = Op::combine(in_tile, parts[w]);
    if (warp == 0) {
        const Board<Op> board{static_cast<uint64 *>(call.partials) + share.slot * call.chunks * Board<Op>::WORDS};
        if (lane == 0)
            board.publish(share.chunk, board.OWN, in_tile);
        const total before = board.look_back(share.chunk, lane);
        if (lane == 0) {
            board.publish(share.chunk, board.SO_FAR, Op::combine(before, in_tile));
            before_tile = before;
        }
        in_tile = nothing<Op>();
    }
    __syncthreads();
    states.write(batch, in_tile, before_tile);
}

// C > 1: a thread for each slot and chunk. With several chunks, the next two run before it.
template <class Op> KGEN_DEVICE void scan_columns(const typename Op::Call &call)
{
    const Share share(thread_number(), call.slots.size);
    if (share.chunk >= call.chunks)
        return;
    const Row<Op, BAND, 1> row(call, share.slot);
    const auto *partials = static_cast<const typename Op::total *>(call.partials);
    const auto before = share.chunk ? partials[share.slot * call.chunks + share.chunk - 1] : nothing<Op>();
    auto in_chunk = nothing<Op>();
    const int64 end = minimum(call.range.size, (share.chunk + 1) * call.chunk_length);
    KGEN_NO_UNROLL for (int64 i = share.chunk * call.chunk_length; i < end; i += BAND) {
        const auto batch = row.batch(i, 1, end);
        States<Op, typename Row<Op, BAND, 1>::Batch> states(batch);
        const auto all = states.scan_own(0, BAND);
        states.write(batch, in_chunk, before);
        in_chunk = Op::combine(in_chunk, Op::widen(all));
    }
}

template <class Op> KGEN_DEVICE void scan_fold_chunks(const typename Op::Call &call)
{
    const Share share(thread_number(), call.slots.size);
    auto *partials = static_cast<typename Op::total *>(call.partials);
    if (share.chunk < call.chunks)
        partials[share.slot * call.chunks + share.chunk] = fold_column<Op>(call, share);
}

// A warp scans a slot's partials in place, in order.
template <class Op> KGEN_DEVICE void scan_partials(const typename Op::Call &call)
{
    using total = typename Op::total;
    const int lane = threadIdx.x % WARP;
    const int64 slot = thread_number() / WARP, end = slot < call.slots.size ? call.chunks : 0;
    total before = nothing<Op>(), *partials = static_cast<total *>(call.partials);
    for (int64 i = lane; i - lane < end; i += WARP) {
        const total own = i < end ? partials[slot * call.chunks + i] : nothing<Op>();
        const total so_far = fold_lanes_in_order(before, own, 0, WARP, [](total a, total b) { return Op::combine(a, b); });
        if (i < end)
            partials[slot * call.chunks + i] = so_far;
    }
}

}  // namespace kgen
