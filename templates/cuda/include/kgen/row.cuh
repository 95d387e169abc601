// The row skeleton: a team of threads takes one slot's row through several passes. Only the first
// goes to the device's memory. The others find the row in the cache.
#pragma once

#include "fold.cuh"

namespace kgen {

// `call.width` threads: a power of two up to a warp, or a whole block.
template <class Op> struct Team {
    static constexpr int N = Op::PACK;

    const typename Op::Call &call;
    decltype(Op::Call::data) start;
    int width, lane;
    int64 end;        // of the row; 0 for a team past the last slot
    int64 packs_end;  // up to here, elements move in packs

    KGEN_DEVICE Team(const typename Op::Call &call) : call(call), width(int(call.width)), lane(threadIdx.x % width)
    {
        const int64 slot = thread_number() / width;
        start = call.slots.locate(call.data, uint64(slot < call.slots.size ? slot : 0));
        end = slot < call.slots.size ? call.range.size : 0;
        packs_end = call.packed ? end / N * N : 0;
    }

    KGEN_DEVICE auto places(int64 i) const { return call.range.locate(start, uint64(i)); }

    // Folds this thread's packs of M elements from `first` to `last`.
    template <class Pass, int M, class Known>
    KGEN_DEVICE typename Pass::total fold_own(const Known &k, int64 first, int64 last) const
    {
        auto all = nothing<Pass>();
        for (int64 i = first + lane * M; i < last;) {
            auto band = Pass::init();
            KGEN_UNROLL for (int p = 0; p < (BAND + M - 1) / M; p++, i += width * M) {
                typename Pass::state s[M];
                if (i >= last)
                    break;
                Pass::load_states(s, places(i), k, i, call.range.size);
                KGEN_UNROLL for (int m = 0; m < M; m++)
                    band = Pass::apply(band, s[m]);
            }
            all = Pass::combine(all, Pass::widen(band));
        }
        return all;
    }

    // Every thread gets the fold of the whole row. A pass always commutes.
    template <class Pass, class Known> KGEN_DEVICE typename Pass::state fold(const Known &k) const
    {
        auto all = Pass::combine(fold_own<Pass, N>(k, 0, packs_end), fold_own<Pass, 1>(k, packs_end, end));
        all = fold_lanes<Pass>(all, lane % WARP, width < WARP ? width : WARP);
        if (width == BLOCK) {
            __shared__ typename Pass::total parts[WARPS];
            if (lane % WARP == 0)
                parts[lane / WARP] = all;
            __syncthreads();
            all = fold_lanes<Pass>(parts[lane % WARPS], lane % WARPS, WARPS);
        }
        return Pass::narrow(all);
    }

    template <class Known> KGEN_DEVICE void write(const Known &k) const
    {
        for (int64 i = lane * N; i < packs_end; i += width * N)
            Op::template write<N>(places(i), k);
        for (int64 i = packs_end + lane; i < end; i += width)
            Op::template write<1>(places(i), k);
    }
};

}  // namespace kgen
