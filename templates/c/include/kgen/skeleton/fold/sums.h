// The totals of a scan of float sums, and how its loops go on from them.
#pragma once

// Each part of a scan is added to the very result that the part before it ended in. So a sum of terms that
// are not negative never falls, and stays level at a zero. What rounding took from that result is kept in
// `low` and goes into the next part, so errors don't pile up.
typedef struct { state high, low; } sum;

KGEN_INLINE sum add_exactly(state a, state b)
{
    sum s = {apply(a, b), init()};
#define LOST(name, lane) s.low.name = rounding_error_##lane(a.name, b.name, s.high.name);
    FLOAT_SUMS(LOST)
    return s;
}

// A thread sums its own tile before it learns what the tiles before that add up to.
typedef struct { sum before, own; } total;

// Adding -0 changes nothing, not even the sign of a zero, so the compiler can leave that out.
KGEN_INLINE total widen(state a)
{
    state nothing = init();
#define MINUS_ZERO(name, lane) nothing.name = splat_##lane(-0.0);
    FLOAT_SUMS(MINUS_ZERO)
    return (total){{nothing, nothing}, {a, init()}};
}

KGEN_INLINE total combine(total a, total b)
{
    return (total){add_exactly(a.before.high, apply(a.before.low, b.own.high)), a.own};
}

// `block` is the fold of up to SCAN_BLOCK steps, on from `open_block`.
enum { SCAN_BLOCK = SUMMED_BLOCK };

KGEN_INLINE state open_block(total t) { return t.own.low; }

KGEN_INLINE state result(total t, state block)
{
    return apply(t.before.high, apply(t.before.low, apply(t.own.high, block)));
}

KGEN_INLINE total close_block(total t, state block) { return (total){t.before, add_exactly(t.own.high, block)}; }

KGEN_INLINE total permute_total(total t, vlane lanes)
{
    const sum before = {permute(t.before.high, lanes), permute(t.before.low, lanes)};
    return (total){before, {permute(t.own.high, lanes), permute(t.own.low, lanes)}};
}

KGEN_INLINE total blend_total(total a, total b, vlane lanes)
{
    return (total){a.before, {blend(a.own.high, b.own.high, lanes), blend(a.own.low, b.own.low, lanes)}};
}
