// Rolling folds. The windows that end in one chunk share a core of whole chunks, which is a window of the tier above.
// Each is a suffix of what comes before that core, the core, and a prefix of the chunk.
#pragma once

#include "tiers.cuh"

namespace kgen {

template <int OPERANDS> struct RollingCall {
    int64 window, length;  // of the arrays
    int64 skipped;         // the first windows, which the outputs lack
    int64 span;            // the window in this tier
    Tier own, above;
    void *results;  // where a tier's windows go, unless they are the outputs
    Walk<OPERANDS> walk;
};

template <class Op> struct Slider : Cursor<Op> {
    using state = typename Op::state;
    const RollingCall<Op::OPERANDS> &call;

    KGEN_DEVICE Slider(const RollingCall<Op::OPERANDS> &call, int64 chunks) : Cursor<Op>(call.walk, chunks), call(call) {}

    KGEN_DEVICE int64 index(int64 i) const { return Op::REVERSE ? call.length - 1 - i : i; }

    KGEN_DEVICE state get(int64 i, int64 count) const
    {
        return call.own.states ? this->in(call.own, i) : Op::read(this->at(index(i)), index(i), count);
    }

    KGEN_DEVICE void put(int64 i, state a) const
    {
        if (call.results)
            this->in({call.results, call.own.length}, i) = a;
        else if (i >= call.skipped)
            Op::write(this->at(index(i)), a, index(i), minimum(i + 1, call.window));
    }

    KGEN_DEVICE state fold(int64 first, int64 end, int64 count) const
    {
        state a = Op::init();
        KGEN_NO_UNROLL for (int64 i = first; i < end; i++)
            a = Op::apply(a, get(i, count));
        return a;
    }
};

template <class Op> KGEN_DEVICE void fold_chunks(const RollingCall<Op::OPERANDS> &call)
{
    const Slider<Op> s(call, call.above.length);
    if (!s.is_idle)
        s.in(call.above, s.part) = s.fold(s.part * ROLLED_CHUNK, (s.part + 1) * ROLLED_CHUNK, call.window);
}

template <class Op> KGEN_DEVICE void fold_windows(const RollingCall<Op::OPERANDS> &call)
{
    using state = typename Op::state;
    const Slider<Op> s(call, (call.own.length + ROLLED_CHUNK - 1) / ROLLED_CHUNK);
    const int64 first = s.part * ROLLED_CHUNK, end = minimum(first + ROLLED_CHUNK, call.own.length);
    const int64 oldest = first + 1 - call.span;
    if (s.is_idle)
        return;
    if (Op::SEQUENTIAL || call.span < ROLLED_CHUNK || (Op::READS_COUNT && oldest < 0 && !call.own.states)) {
        KGEN_NO_UNROLL for (int64 i = first; i < end; i++)
            s.put(i, s.fold(maximum(i + 1 - call.span, int64(0)), i + 1, minimum(i + 1, call.window)));
        return;
    }

    const int64 core = first - (call.span / ROLLED_CHUNK - 1) * ROLLED_CHUNK;
    state a = s.fold(maximum(oldest + ROLLED_CHUNK, int64(0)), core, call.window), suffixes[ROLLED_CHUNK];
    if (call.above.states && s.part > 0)
        a = Op::apply(a, s.in(call.above, s.part - 1));
    KGEN_UNROLL for (int j = ROLLED_CHUNK - 1; j >= 0; j--) {
        if (oldest + j >= 0 && oldest + j < core)
            a = Op::apply(s.get(oldest + j, call.window), a);
        suffixes[j] = a;
    }
    a = Op::init();
    KGEN_UNROLL for (int j = 0; j < ROLLED_CHUNK; j++) {
        if (first + j < end) {
            a = Op::apply(a, s.get(first + j, call.window));
            s.put(first + j, Op::apply(suffixes[j], a));
        }
    }
}

}  // namespace kgen
