// Folds and scans across threads.
#pragma once

#include "layout.cuh"

namespace kgen {

constexpr int WARPS = BLOCK / WARP;
constexpr uint32 ALL_LANES = 0xffffffff;

KGEN_DEVICE int exponent_of(int power_of_two) { return __ffs(power_of_two) - 1; }

// A thread's place among the `width` that share a piece of work.
struct Team {
    int width, lane;
    int64 number;

    KGEN_DEVICE Team(int64 width)
        : width(int(width)), lane(threadIdx.x & (width - 1)), number(thread_number() >> exponent_of(int(width)))
    {
    }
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
    KGEN_UNROLL for (int bit = 1; bit < WARP; bit *= 2) {
        if (bit >= width)
            break;
        const auto other = from_lane(own, lane ^ bit, WARP);
        const bool swaps = !Op::COMMUTATIVE && lane & bit;
        own = Op::combine(swaps ? other : own, swaps ? own : other);
    }
    return own;
}

// Every lane of a team's warps gets the fold of those warps' totals. A kernel may do this once for each Op.
template <class Op> KGEN_DEVICE typename Op::total fold_warps(typename Op::total own, int warps)
{
    __shared__ typename Op::total parts[WARPS];
    const int warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    if (lane == 0)
        parts[warp] = own;
    __syncthreads();
    return fold_lanes<Op>(parts[(warp & -warps) + (lane & (warps - 1))], lane, warps);
}

template <class Op> KGEN_DEVICE typename Op::total fold_team(typename Op::total own, Team team)
{
    own = fold_lanes<Op>(own, threadIdx.x % WARP, team.width);
    return team.width > WARP ? fold_warps<Op>(own, team.width / WARP) : own;
}

// Folds the values in lanes `first` to `end` onto `so_far`, which all lanes hold. Returns what that was after
// this lane's value or, if EXCLUSIVE, before it.
template <bool EXCLUSIVE = false, class T, class Join>
KGEN_DEVICE T fold_lanes_in_order(T &so_far, T own, int first, int end, Join join)
{
    T at_own = so_far;
    KGEN_UNROLL_SOME for (int from = first; from < end; from++) {
        const T next = join(so_far, from_lane(own, from, WARP));
        at_own = from != int(threadIdx.x % WARP) ? at_own : EXCLUSIVE ? so_far : next;
        so_far = next;
    }
    return at_own;
}

}  // namespace kgen
