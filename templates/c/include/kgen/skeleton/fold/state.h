// The moves of lanes that loops make on a state, and the totals in which states are held between blocks.

// `b` in the lanes that the mask has set, and `a` in the others.
KGEN_INLINE state blend(state a, state b, vlane lanes)
{
#define BLENDED(name, lane) .name = select_##lane(KGEN_RESIZE(lanes, mask_##lane), b.name, a.name),
    return (state){FIELDS(BLENDED)};
}

// Lane l of the result is lane lanes[l] of `a` followed by `b`.
KGEN_INLINE state mix(state a, state b, vlane lanes)
{
#define MIXED(name, lane) .name = mix_##lane(a.name, b.name, KGEN_RESIZE(lanes, mask_##lane)),
    return (state){FIELDS(MIXED)};
}

KGEN_INLINE state permute(state a, vlane lanes) { return mix(a, a, lanes); }

#if !OP(APPENDS)
KGEN_INLINE state append(state a, state b) { return apply(a, b); }
#endif

#if OP(WIDENS) && OP(HALVES)
typedef struct { wide low, high; } total;

KGEN_INLINE total widen(state a) { return (total){to_wide(a), to_wide(permute(a, lane_numbers() | LANES / 2))}; }
KGEN_INLINE total combine(total a, total b) { return (total){apply_wide(a.low, b.low), apply_wide(a.high, b.high)}; }

KGEN_INLINE state narrow(total a)
{
    const vlane lanes = lane_numbers();
    return mix(from_wide(a.low), from_wide(a.high), lanes + (lanes & LANES / 2));
}
#elif OP(WIDENS)
typedef wide total;

KGEN_INLINE total widen(state a) { return to_wide(a); }
KGEN_INLINE state narrow(total a) { return from_wide(a); }
KGEN_INLINE total combine(total a, total b) { return apply_wide(a, b); }
#elif !OP(COMPENSATES)
typedef state total;

KGEN_INLINE total widen(state a) { return a; }
KGEN_INLINE state narrow(total a) { return a; }
KGEN_INLINE total combine(total a, total b) { return apply(a, b); }
#endif

// Halves the lanes of `a` and then `b` by joining neighbours, which keeps their order.
KGEN_INLINE state pair_up(state a, state b)
{
    const vlane even = 2 * lane_numbers();
    return apply(mix(a, b, even), mix(a, b, even + 1));
}

// Joins two vectors of a row, in which `a` comes first.
KGEN_INLINE state join(state a, state b) { return OP(COMMUTES) ? append(a, b) : pair_up(a, b); }

// Likewise, where lanes of either may hold no element.
KGEN_INLINE state join_any(state a, state b) { return OP(COMMUTES) ? apply(a, b) : pair_up(a, b); }

// Every lane of the result holds the fold of all the lanes.
KGEN_INLINE state fold_lanes(state a)
{
    KGEN_UNROLL for (int level = 0; level < LANE_BITS; level++) {
        const vlane lanes = lane_numbers(), bit = splat_lane(1 << level);
        a = OP(COMMUTES) ? apply(a, permute(a, lanes ^ bit)) : apply(permute(a, lanes & ~bit), permute(a, lanes | bit));
    }
    return a;
}
