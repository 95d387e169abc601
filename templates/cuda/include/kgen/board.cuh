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

}  // namespace kgen
