// The scan skeleton.
#pragma once

#include "board.cuh"
#include "fold.cuh"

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
            const auto join = [](state a, state b) { return Op::apply(a, b); };
            const state own = Op::apply(before, scan_lanes(scan_own(first, N), lane, width, join));
            const state neighbour = from_lane(own, lane ? lane - 1 : 0, width);
            KGEN_UNROLL for (int e = first; e < first + N; e++)
                s[e] = Op::apply(lane ? neighbour : before, s[e]);
            before = from_lane(own, width - 1, width);
        }
        return before;
    }

    // Writes each with `base` before it.
    KGEN_DEVICE void write(const B &batch, typename Op::total base)
    {
        KGEN_UNROLL for (int e = 0; e < B::SIZE; e++)
            s[e] = Op::apply(Op::narrow(base), s[e]);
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

    if (warp == 0) {
        const Board<Op> board{static_cast<uint64 *>(call.partials) + share.slot * call.chunks * Board<Op>::WORDS};
        const total own = fold_lanes<Op>(parts[lane % WARPS], lane, WARPS);
        if (lane == 0)
            board.publish(share.chunk, board.OWN, own);
        const total before = board.look_back(share.chunk, lane);
        if (lane == 0) {
            board.publish(share.chunk, board.SO_FAR, Op::combine(before, own));
            before_tile = before;
        }
    }
    __syncthreads();

    total base = before_tile;
    KGEN_NO_UNROLL for (int w = 0; w < warp; w++)
        base = Op::combine(base, parts[w]);
    states.write(batch, base);
}

// C > 1: a thread for each slot and chunk. With several chunks, the next two run before it.
template <class Op> KGEN_DEVICE void scan_columns(const typename Op::Call &call)
{
    const Share share(thread_number(), call.slots.size);
    if (share.chunk >= call.chunks)
        return;
    const Row<Op, BAND, 1> row(call, share.slot);
    const auto *partials = static_cast<const typename Op::total *>(call.partials);
    auto before = share.chunk ? partials[share.slot * call.chunks + share.chunk - 1] : nothing<Op>();
    const int64 end = minimum(call.range.size, (share.chunk + 1) * call.chunk_length);
    KGEN_NO_UNROLL for (int64 i = share.chunk * call.chunk_length; i < end; i += BAND) {
        const auto batch = row.batch(i, 1, end);
        States<Op, typename Row<Op, BAND, 1>::Batch> states(batch);
        const auto all = states.scan_own(0, BAND);
        states.write(batch, before);
        before = Op::combine(before, Op::widen(all));
    }
}

template <class Op> KGEN_DEVICE void scan_fold_chunks(const typename Op::Call &call)
{
    const Share share(thread_number(), call.slots.size);
    auto *partials = static_cast<typename Op::total *>(call.partials);
    if (share.chunk < call.chunks)
        partials[share.slot * call.chunks + share.chunk] = fold_column<Op>(call, share);
}

// A warp scans a slot's partials in place.
template <class Op> KGEN_DEVICE void scan_partials(const typename Op::Call &call)
{
    using total = typename Op::total;
    const int lane = threadIdx.x % WARP;
    const int64 slot = thread_number() / WARP, end = slot < call.slots.size ? call.chunks : 0;
    total before = nothing<Op>(), *partials = static_cast<total *>(call.partials);
    for (int64 i = lane; i - lane < end; i += WARP) {
        total own = i < end ? partials[slot * call.chunks + i] : nothing<Op>();
        own = Op::combine(before, scan_lanes(own, lane, WARP, [](total a, total b) { return Op::combine(a, b); }));
        if (i < end)
            partials[slot * call.chunks + i] = own;
        before = from_lane(own, WARP - 1, WARP);
    }
}

}  // namespace kgen
