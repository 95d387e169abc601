// Reductions and scans that take each slot's elements one at a time, in order. A sequential fold has only
// these, and any other uses them for a short B.
#pragma once

#include "fold.cuh"

namespace kgen {

// A large call's short B is a constant. Its loop is unrolled, so that all its loads can be in flight.
#ifdef FIXED_B
#define KGEN_UNROLL_B KGEN_UNROLL
#define KGEN_LENGTH(range) uint32(FIXED_B)
#else
#define KGEN_UNROLL_B KGEN_NO_UNROLL
#define KGEN_LENGTH(range) uint32((range).size)
#endif

// One element of each of K slots, as a batch. B is one axis, and positions and offsets fit in 32 bits.
template <int OPERANDS, int K, bool REVERSE> struct Across {
    static constexpr int SIZE = K;
    template <class T> using Items = typename Batch<OPERANDS, K, 1, false>::template Items<T>;

    const Layout<OPERANDS> &range;
    Places<OPERANDS> starts[K];
    bool is_inside[K];  // a slot past the last reads the first, and writes nothing
    uint32 position = 0;

    KGEN_DEVICE Across(const FoldCall<OPERANDS> &call) : range(call.range)
    {
        uint32 slots[K];
        KGEN_UNROLL for (int e = 0; e < K; e++) {
            is_inside[e] = piece_number<K, uint32>(e) < uint32(call.slots.size);
            slots[e] = is_inside[e] ? piece_number<K, uint32>(e) : 0;
            starts[e] = call.data;
        }
        call.slots.locate(starts, slots);
    }

    KGEN_DEVICE uint32 index(int) const { return REVERSE ? KGEN_LENGTH(range) - 1 - position : position; }
    KGEN_DEVICE char *at(int e, int k) const { return starts[e].at[k] + offset_of(index(e), range.axis[0].stride[k]); }

    template <class T> KGEN_DEVICE Items<T> read(int k) const
    {
        Items<T> items;
        KGEN_UNROLL for (int e = 0; e < K; e++)
            items.packs[e] = load<T, 1>(at(e, k));
        return items;
    }

    template <class T> KGEN_DEVICE void write(int k, const Items<T> &items) const
    {
        KGEN_UNROLL for (int e = 0; e < K; e++)
            if (is_inside[e])
                store(at(e, k), items.packs[e]);
    }
};

// A thread for each few slots. It loads the next element of each before it takes the last.
template <class Op, bool SCANS> KGEN_DEVICE void step_across(const typename Op::Call &call)
{
    constexpr int K = Op::Call::COUNT <= FEW_OPERANDS ? SCATTERED : 1;
    Across<Op::Call::COUNT, K, Op::REVERSE> batch(call);
    typename Op::state a[K], before[K];
    KGEN_UNROLL for (int e = 0; e < K; e++)
        a[e] = Op::init();
    auto next = Op::fetch(batch);
    KGEN_UNROLL_B for (uint32 i = 0; i < KGEN_LENGTH(call.range); i++) {
        const auto given = next;
        if ((batch.position = i + 1) < KGEN_LENGTH(call.range))
            next = Op::fetch(batch);
        batch.position = i;
        KGEN_UNROLL for (int e = 0; e < K; e++)
            before[e] = a[e], a[e] = Op::apply(a[e], Op::element(batch, given, e));
        if constexpr (SCANS)
            Op::store_states(batch, Op::EXCLUSIVE ? before : a);
    }
    if constexpr (!SCANS)
        KGEN_UNROLL for (int e = 0; e < K; e++)
            if (batch.is_inside[e])
                Op::finish(Op::widen(a[e]), batch.starts[e], call.range.size);
}

// A warp for each slot. Its lanes share the loads and the stores, and all take each step.
template <class Op, bool SCANS> KGEN_DEVICE void step_along(const typename Op::Call &call)
{
    using state = typename Op::state;
    const Team team(WARP);
    if (team.number >= call.slots.size)
        return;
    const Row<Op, BAND, 1> row(call, team.number);
    state a = Op::init(), states[BAND];
    KGEN_NO_UNROLL for (int64 first = 0; first < call.range.size; first += BAND * WARP) {
        const auto batch = row.batch(first + team.lane, WARP, call.range.size);
        const auto given = Op::fetch(batch);
        KGEN_UNROLL for (int e = 0; e < BAND; e++) {
            const int count = int(minimum(call.range.size - first - e * WARP, int64(WARP)));
            const auto join = [](state a, state b) { return Op::apply(a, b); };
            states[e] = fold_lanes_in_order<Op::EXCLUSIVE>(a, Op::element(batch, given, e), 0, count, join);
        }
        if constexpr (SCANS)
            Op::store_states(batch, states);
    }
    if constexpr (!SCANS)
        if (team.lane == 0)
            Op::finish(Op::widen(a), row.start, call.range.size);
}

}  // namespace kgen
