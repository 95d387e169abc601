// What the reduce and scan skeletons share.
//
// A slot is one (a, c) of an (A, B, C) view, and its row is its elements along B. A row is cut into
// chunks where there are too few slots to fill the device. `Op::state` is what threads fold a few
// elements in, and `Op::total` what those are combined in.
#pragma once

#include "layout.cuh"

namespace kgen {

constexpr int WARPS = BLOCK / WARP;
constexpr int ITEMS = 16;  // elements that a thread has in flight
constexpr int BAND = 8;    // likewise, across columns
constexpr uint32 ALL_LANES = 0xffffffff;

template <int OPERANDS> struct FoldCall {
    Places<OPERANDS> data;
    int64 width;         // lanes that share a row or a chunk: a power of two up to WARP
    int64 packed;        // rows are dense, and aligned at the end that is visited first
    int64 chunks;        // of a row
    int64 chunk_length;  // the most that a chunk has
    int64 interleaved;   // chunk k of columns has every `chunks`th element from k on
    void *partials;      // totals, by slot and then by chunk
    const void *earlier;  // for a merge, the partials of the launch before
    int64 earlier_chunks;
    uint32 *flags;  // for a look-back, a ticket counter and then a flag for each tile
    Layout<OPERANDS> slots, range;
};

// Applies `move` to each 32-bit word of a struct.
template <class T, class Move> KGEN_DEVICE T by_words(T value, Move move)
{
    uint32 words[(sizeof(T) + 3) / 4] = {};
    memcpy(words, &value, sizeof value);
    KGEN_UNROLL for (int i = 0; i < int(sizeof words / 4); i++)
        words[i] = move(words[i], i);
    memcpy(&value, words, sizeof value);
    return value;
}

// The value in lane `from` of this lane's group of `width`.
template <class T> KGEN_DEVICE T from_lane(T value, int from, int width)
{
    return by_words(value, [=](uint32 word, int) { return __shfl_sync(ALL_LANES, word, from, width); });
}

template <class Op> KGEN_DEVICE typename Op::total nothing() { return Op::widen(Op::init()); }

// Every lane gets the fold of its group's totals, in the order of the lanes.
template <class Op> KGEN_DEVICE typename Op::total fold_lanes(typename Op::total own, int lane, int width)
{
    for (int bit = 1; bit < width; bit *= 2) {
        const auto other = from_lane(own, lane ^ bit, width);
        own = Op::combine(lane & bit ? other : own, lane & bit ? own : other);
    }
    return own;
}

// Each lane gets the join of the values up to its own.
template <class T, class Join> KGEN_DEVICE T scan_lanes(T own, int lane, int width, Join join)
{
    for (int gap = 1; gap < width; gap *= 2) {
        const T before = from_lane(own, lane >= gap ? lane - gap : lane, width);
        own = lane >= gap ? join(before, own) : own;
    }
    return own;
}

// A slot's elements, numbered in the order of the visit.
template <class Op> struct Row {
    using state = typename Op::state;
    static constexpr int N = Op::PACK;

    const typename Op::Call &call;
    decltype(Op::Call::data) start;

    // A thread past the last slot gets the first, and must neither read nor write it.
    KGEN_DEVICE Row(const typename Op::Call &call, int64 slot)
        : call(call), start(call.slots.locate(call.data, uint64(slot < call.slots.size ? slot : 0)))
    {
    }

    KGEN_DEVICE int64 index_of(int64 i, int n) const { return Op::REVERSE ? call.range.size - n - i : i; }
    KGEN_DEVICE auto places(int64 index) const { return call.range.locate(start, uint64(index)); }

    // A pack is turned round in a reverse visit.
    template <int M> static KGEN_DEVICE void turn(state (&s)[M])
    {
        KGEN_UNROLL for (int k = 0; k < (Op::REVERSE ? M / 2 : 0); k++) {
            const state kept = s[k];
            s[k] = s[M - 1 - k];
            s[M - 1 - k] = kept;
        }
    }

    KGEN_DEVICE state read(int64 i, int64 end) const
    {
        state s[1] = {Op::init()};
        if (i < end)
            Op::load_states(s, places(index_of(i, 1)), index_of(i, 1), call.range.size);
        return s[0];
    }

    KGEN_DEVICE void write(state a, int64 i, int64 end) const
    {
        const state s[1] = {a};
        if (i < end)
            Op::store_states(s, places(index_of(i, 1)), index_of(i, 1), call.range.size);
    }

    // Packs that start `step` apart, from element i on. Past `end` they hold the identity.
    template <int PACKS> KGEN_DEVICE void read_packs(state (&s)[PACKS][N], int64 i, int step, int64 end) const
    {
        if (call.packed && i + (PACKS - 1) * step + N <= end) {
            KGEN_UNROLL for (int p = 0; p < PACKS; p++) {
                const int64 index = index_of(i + p * step, N);
                Op::load_states(s[p], places(index), index, call.range.size);
                turn(s[p]);
            }
        } else {
            KGEN_UNROLL for (int k = 0; k < PACKS * N; k++)
                s[k / N][k % N] = read(i + k / N * step + k % N, end);
        }
    }

    // Writes each state with `base` before it.
    KGEN_DEVICE void write_pack(state base, state (&s)[N], int64 i, int64 end) const
    {
        KGEN_UNROLL for (int k = 0; k < N; k++)
            s[k] = Op::apply(base, s[k]);
        if (call.packed && i + N <= end) {
            turn(s);
            Op::store_states(s, places(index_of(i, N)), index_of(i, N), call.range.size);
        } else {
            KGEN_UNROLL for (int k = 0; k < N; k++)
                write(s[k], i + k, end);
        }
    }
};

// Which slot and chunk the nth piece of work has. Neighbours have neighbouring slots, which makes
// loads across C coalesce.
struct Share {
    int64 slot, chunk;
    KGEN_DEVICE Share(uint64 n, int64 slots) : slot(int64(n) % slots), chunk(int64(n) / slots) {}
};

// One thread folds a chunk of one slot.
template <class Op> KGEN_DEVICE typename Op::total fold_column(const typename Op::Call &call, Share share)
{
    const Row<Op> row(call, share.slot);
    const int64 step = call.interleaved ? call.chunks : 1,
        first = share.chunk * (call.interleaved ? 1 : call.chunk_length);
    const int64 end = minimum(call.range.size, first + call.chunk_length * step);
    auto all = nothing<Op>();
    for (int64 i = first; i < end; i += BAND * step) {
        typename Op::state s[BAND];
        KGEN_UNROLL for (int k = 0; k < BAND; k++)
            s[k] = row.read(i + k * step, end);
        KGEN_UNROLL for (int k = 1; k < BAND; k++)
            s[0] = Op::apply(s[0], s[k]);
        all = Op::combine(all, Op::widen(s[0]));
    }
    return all;
}

}  // namespace kgen
