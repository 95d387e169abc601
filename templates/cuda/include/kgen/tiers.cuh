// What the rolling and grouped skeletons share. A thread takes a chunk of one slot's elements, in order. What it needs
// of earlier chunks comes from the tier above, whose elements are the chunks' states, and so on upwards.
#pragma once

#include "layout.cuh"

namespace kgen {

template <int OPERANDS> struct Walk {
    Places<OPERANDS> data;
    int64 step[OPERANDS];  // along the axis, in bytes
    int64 goes_across;     // neighbouring threads have neighbouring slots, and else neighbouring chunks
    Layout<OPERANDS> slots;
};

struct Tier {
    void *states;  // null for the arrays' own elements, and above the top
    int64 length;
};

// A thread's slot, and which of `parts` it has of that.
template <class Op> struct Cursor {
    const Walk<Op::OPERANDS> &walk;
    int64 slot, part;
    bool is_idle;
    Places<Op::OPERANDS> start;

    KGEN_DEVICE Cursor(const Walk<Op::OPERANDS> &walk, int64 parts) : walk(walk)
    {
        const int64 n = thread_number(), inner = walk.goes_across ? walk.slots.size : parts;
        slot = walk.goes_across ? n % inner : n / inner;
        part = walk.goes_across ? n / inner : n % inner;
        is_idle = n >= walk.slots.size * parts;
        start = walk.slots.locate(walk.data, uint64(is_idle ? 0 : slot));
    }

    KGEN_DEVICE Places<Op::OPERANDS> at(int64 position) const
    {
        Places<Op::OPERANDS> places = start;
        KGEN_UNROLL for (int k = 0; k < Op::OPERANDS; k++)
            places.at[k] += position * walk.step[k];
        return places;
    }

    KGEN_DEVICE typename Op::state &in(Tier tier, int64 i) const
    {
        const int64 place = walk.goes_across ? i * walk.slots.size + slot : slot * tier.length + i;
        return static_cast<typename Op::state *>(tier.states)[place];
    }
};

}  // namespace kgen
