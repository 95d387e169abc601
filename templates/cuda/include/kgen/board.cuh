// The decoupled look-back, by which the tiles of one row learn what comes before them.
#pragma once

#include "lanes.cuh"

namespace kgen {

// Each tile publishes its own total, and later that of the row so far. Every 32 bits of a total are
// stored with which of the two they belong to, so a reader needs no fence to know that it has all of one.
template <class Op> struct Board {
    using total = typename Op::total;
    static constexpr int WORDS = sizeof(total) / 4;
    enum : uint32 { NOTHING, OWN, SO_FAR };

    volatile uint64 *words;  // zero at first

    KGEN_DEVICE void publish(int64 tile, uint32 what, total value) const
    {
        by_words(value, [&](uint32 word, int i) {
            words[tile * WORDS + i] = uint64(what) << 32 | word;
            return word;
        });
    }

    KGEN_DEVICE uint32 wait_for(int64 tile, total &value) const
    {
        for (;; __nanosleep(100)) {
            uint32 what = OWN | SO_FAR;
            value = by_words(value, [&](uint32, int i) {
                const uint64 word = words[tile * WORDS + i];
                what &= word >> 32;
                return uint32(word);
            });
            if (what != NOTHING)
                return what;
        }
    }

    // A warp looks back, a window of tiles at a time, to one that knows its prefix, and folds the later ones
    // onto that in order. So the result has the same bits whichever tile that was.
    template <int WINDOWS = 4> KGEN_DEVICE total look_back(int64 tile, int lane) const
    {
        const int64 watched = tile - WARP + lane;
        total seen = nothing<Op>();
        uint32 knowing;
        for (;; __nanosleep(100)) {
            knowing = __ballot_sync(ALL_LANES, watched < 0 || wait_for(watched, seen) == SO_FAR);
            if (knowing || WINDOWS > 1)
                break;
        }
        const int first = WARP - __clz(knowing);
        total before = from_lane(seen, (first - 1) & (WARP - 1), WARP);
        if constexpr (WINDOWS > 1)
            if (!knowing)
                before = look_back<WINDOWS - 1>(tile - WARP, lane);
        fold_lanes_in_order(before, seen, first, WARP, [](total a, total b) { return Op::combine(a, b); });
        return before;
    }
};

}  // namespace kgen
