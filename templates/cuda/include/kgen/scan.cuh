// The scan skeleton.
#pragma once

#include "fold.cuh"

namespace kgen {

// Scans a pack from each lane of a group, on from `before`, and returns that with them all.
template <class Op>
KGEN_DEVICE typename Op::state scan_packs(typename Op::state before, typename Op::state (&s)[Op::PACK], int lane,
                                          int width)
{
    using state = typename Op::state;
    state own = Op::init();
    KGEN_UNROLL for (int k = 0; k < Op::PACK; k++) {
        const state next = k ? Op::apply(own, s[k]) : s[k];
        s[k] = Op::EXCLUSIVE ? own : next;
        own = next;
    }
    own = Op::apply(before, scan_lanes(own, lane, width, [](state a, state b) { return Op::apply(a, b); }));
    const state neighbour = from_lane(own, lane ? lane - 1 : 0, width);
    KGEN_UNROLL for (int k = 0; k < Op::PACK; k++)
        s[k] = Op::apply(lane ? neighbour : before, s[k]);
    return from_lane(own, width - 1, width);
}

// Many rows: a group of lanes for each.
template <class Op> KGEN_DEVICE void scan_rows(const typename Op::Call &call)
{
    const int width = int(call.width), lane = threadIdx.x % width;
    const int64 slot = thread_number() / width, end = slot < call.slots.size ? call.range.size : 0;
    const Row<Op> row(call, slot);
    auto before = nothing<Op>();
    for (int64 first = 0; first < call.range.size; first += width * Op::PACK) {
        typename Op::state s[1][Op::PACK];
        row.read_packs(s, first + lane * Op::PACK, 0, end);
        const auto all = scan_packs<Op>(Op::init(), s[0], lane, width);
        row.write_pack(Op::narrow(before), s[0], first + lane * Op::PACK, end);
        before = Op::combine(before, Op::widen(all));
    }
}

// What the tiles of one row have published: each its own total, and later that of the row so far.
template <class Op> struct Board {
    using total = typename Op::total;
    enum : uint32 { NOTHING, OWN, SO_FAR };

    volatile uint32 *flags;
    total *totals;  // two for each tile

    KGEN_DEVICE void publish(int64 tile, uint32 what, total value) const
    {
        totals[2 * tile + what - OWN] = value;
        __threadfence();
        flags[tile] = what;
    }

    KGEN_DEVICE uint32 wait_for(int64 tile, total &value) const
    {
        uint32 what;
        while ((what = flags[tile]) == NOTHING)
            __nanosleep(20);
        __threadfence();
        const auto *words = reinterpret_cast<const volatile uint32 *>(&totals[2 * tile + what - OWN]);
        value = by_words(value, [=](uint32, int i) { return words[i]; });
        return what;
    }

    // A warp folds the tiles before this one, a window at a time, back to one that knows its prefix.
    KGEN_DEVICE total look_back(int64 tile, int lane) const
    {
        total before = nothing<Op>();
        for (uint32 knowing = 0; !knowing; tile -= WARP) {
            total seen = nothing<Op>();
            const int64 watched = tile - WARP + lane;
            knowing = __ballot_sync(ALL_LANES, watched < 0 || wait_for(watched, seen) == SO_FAR);
            const bool is_covered = knowing >> lane > 1;
            before = Op::combine(fold_lanes<Op>(is_covered ? nothing<Op>() : seen, lane, WARP), before);
        }
        return before;
    }
};

// A few long rows, in one pass: a block for each tile, with decoupled look-back. Tiles are handed
// out by ticket, so those that a block waits for have started.
template <class Op> KGEN_DEVICE void scan_long_rows(const typename Op::Call &call)
{
    using total = typename Op::total;
    constexpr int N = Op::PACK, PACKS = ITEMS / N;
    __shared__ uint32 ticket;
    __shared__ total parts[WARPS], before_tile;
    if (threadIdx.x == 0)
        ticket = atomicAdd(call.flags, 1u);
    __syncthreads();

    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const Share share(ticket, call.slots.size);
    const Row<Op> row(call, share.slot);
    const int64 first = (share.chunk * WARPS + warp) * WARP * ITEMS + lane * N;
    typename Op::state s[PACKS][N], part = Op::init();
    row.read_packs(s, first, WARP * N, call.range.size);
    KGEN_UNROLL for (int p = 0; p < PACKS; p++)
        part = scan_packs<Op>(part, s[p], lane, WARP);
    if (lane == 0)
        parts[warp] = Op::widen(part);
    __syncthreads();

    if (warp == 0) {
        const int64 tiles_before = share.slot * call.chunks;
        const Board<Op> board{call.flags + 1 + tiles_before, static_cast<total *>(call.partials) + 2 * tiles_before};
        const total own = fold_lanes<Op>(parts[lane % WARPS], lane % WARPS, WARPS);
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
    for (int w = 0; w < warp; w++)
        base = Op::combine(base, parts[w]);
    KGEN_UNROLL for (int p = 0; p < PACKS; p++)
        row.write_pack(Op::narrow(base), s[p], first + p * WARP * N, call.range.size);
}

// C > 1: a thread for each slot and chunk. With several chunks, the next two run before it.
template <class Op> KGEN_DEVICE void scan_columns(const typename Op::Call &call)
{
    const Share share(thread_number(), call.slots.size);
    if (share.chunk >= call.chunks)
        return;
    const Row<Op> row(call, share.slot);
    const auto *partials = static_cast<const typename Op::total *>(call.partials);
    auto before = share.chunk ? partials[share.slot * call.chunks + share.chunk - 1] : nothing<Op>();
    const int64 end = minimum(call.range.size, (share.chunk + 1) * call.chunk_length);
    for (int64 i = share.chunk * call.chunk_length; i < end; i += BAND) {
        typename Op::state s[BAND], band = Op::init();
        const auto base = Op::narrow(before);
        KGEN_UNROLL for (int k = 0; k < BAND; k++)
            s[k] = row.read(i + k, end);
        KGEN_UNROLL for (int k = 0; k < BAND; k++) {
            const auto next = Op::apply(band, s[k]);
            row.write(Op::apply(base, Op::EXCLUSIVE ? band : next), i + k, end);
            band = next;
        }
        before = Op::combine(before, Op::widen(band));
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
