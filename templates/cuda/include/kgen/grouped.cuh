// Grouped folds, once the positions are sorted by their labels. A tier's element is the state of the last group in
// its chunk: on the way up of that group's elements within the chunk, and on the way down of all of them so far.
#pragma once

#include "labels.cuh"
#include "tiers.cuh"

namespace kgen {

template <int OPERANDS> struct GroupedCall {
    const Entry *entries;
    const int64 *starts;
    const uint64 *failure;
    int64 groups;
    int64 span;  // how many entries an element of this tier stands for
    Tier own, above;
    Walk<OPERANDS> walk;
};

template <class Op> struct Member : Cursor<Op> {
    using state = typename Op::state;
    const GroupedCall<Op::OPERANDS> &call;

    KGEN_DEVICE Member(const GroupedCall<Op::OPERANDS> &call, int64 parts) : Cursor<Op>(call.walk, parts), call(call)
    {
        this->is_idle |= *call.failure != NO_FAILURE;
    }

    KGEN_DEVICE int64 group_of(int64 i) const { return call.entries[(i + 1) * call.span - 1].group; }

    KGEN_DEVICE int64 count(int64 group) const
    {
        return group < call.groups ? call.starts[group + 1] - call.starts[group] : 0;
    }

    // The state that a chunk's first element, i, goes on from.
    KGEN_DEVICE state carried(int64 i) const
    {
        return i > 0 && group_of(i - 1) == group_of(i) ? this->in(call.above, i / GROUPED_CHUNK - 1) : Op::init();
    }

    // Takes some elements of this tier, and gives the last one's state.
    template <bool WRITES> KGEN_DEVICE state fold(int64 first, int64 end, state a) const
    {
        KGEN_NO_UNROLL for (int64 i = first; i < end; i++) {
            const int64 group = group_of(i), position = call.entries[i].position;
            const state before = i > first && group != group_of(i - 1) ? Op::init() : a;
            if (call.own.states)
                a = Op::apply(before, this->in(call.own, i));
            else if (group < call.groups)
                a = Op::apply(before, Op::read(this->at(position), position, count(group)));
            else
                a = before;
            if (WRITES && call.own.states)
                this->in(call.own, i) = a;
            else if (WRITES && Op::SCANS)
                Op::write(this->at(position), Op::EXCLUSIVE ? before : a, position, count(group));
        }
        return a;
    }
};

template <class Op> KGEN_DEVICE void fold_chunks(const GroupedCall<Op::OPERANDS> &call)
{
    const Member<Op> m(call, call.above.length);
    if (!m.is_idle)
        m.in(call.above, m.part) =
            m.template fold<false>(m.part * GROUPED_CHUNK, (m.part + 1) * GROUPED_CHUNK, Op::init());
}

template <class Op> KGEN_DEVICE void scan_chunks(const GroupedCall<Op::OPERANDS> &call)
{
    const Member<Op> m(call, (call.own.length + GROUPED_CHUNK - 1) / GROUPED_CHUNK);
    const int64 first = m.part * GROUPED_CHUNK;
    if (!m.is_idle)
        m.template fold<true>(first, minimum(first + GROUPED_CHUNK, call.own.length), m.carried(first));
}

// A thread for each group. With a tier above, it has only the group's last chunk to take.
template <class Op> KGEN_DEVICE void fold_groups(const GroupedCall<Op::OPERANDS> &call)
{
    const Member<Op> m(call, call.groups + Op::SCANS);
    if (m.is_idle)
        return;
    const int64 start = call.starts[m.part], end = call.starts[m.part + 1];
    const int64 first = call.above.states ? maximum(start, (end - 1) / GROUPED_CHUNK * GROUPED_CHUNK) : start;
    const auto a = m.template fold<Op::SCANS>(first, end, first > start ? m.carried(first) : Op::init());
    if (!Op::SCANS)
        Op::write(m.at(m.part), a, 0, end - start);
}

}  // namespace kgen
