// The loops of a rolling kernel, whose file defines its op first.
//
// The axis is cut into blocks of a window's length, so a window is a suffix of one block and a prefix of the next
// (van Herk; Gil and Werman). A ring holds the suffixes. Each element takes the place of the one that has just been
// used, and at a block's end they are folded from the last back. That is three `apply`s an element.
#pragma once

// A window is folded again from its elements if the op is sequential, or if it is short and `read` uses `count`.
#define REFOLDS (SEQUENTIAL || READS_COUNT)

typedef struct {
    state folded;
#if REFOLDS
    element own;
#endif
} entry;

typedef struct {
    kgen_run run[INPUTS + OUTPUTS];
    int64_t slots, vectors, window;
    const int64_t *origins;
    entry *prefix, *nothing, *ring;
} sliding;

KGEN_INLINE void fold_suffixes(const sliding *s)
{
    for (entry *e = s->ring + (s->window - 1) * s->vectors - 1; e >= s->ring + s->vectors; e--)
        e->folded = apply(e->folded, e[s->vectors].folded);
}

#if REFOLDS
// The last `count` elements of a vector of slots, up to the ring's row `last`.
KGEN_INLINE state refold(const sliding *s, int64_t v, int64_t last, int64_t count)
{
    state a = init();
    for (int64_t j = last + 1 - count; j <= last; j++)
        a = apply(a, read(s->ring[(j < 0 ? j + s->window : j) * s->vectors + v].own, count));
    return a;
}
#endif

// Row i of a tile, which is the visit's row `seen` and a block's row j.
KGEN_INLINE void take_row(const sliding *s, int64_t i, int64_t seen, int64_t j, bool keeps, bool writes)
{
    const int64_t count = kgen_min(seen + 1, s->window);
    const entry *earlier = j == 0 ? s->nothing : s->prefix;
    const entry *suffix = seen < s->window || j + 1 == s->window ? s->nothing : s->ring + (j + 1) * s->vectors;
    entry *kept = s->ring + keeps * j * s->vectors;
    for (int64_t v = 0; v < s->vectors; v++) {
        const int64_t slot = kgen_min(v * LANES, s->slots - LANES);
        const element given = fetch(s->run, i, slot, load_positions(s->origins + slot) + (REVERSE ? -seen : seen));
        state a = init();
        if (!SEQUENTIAL) {
            const state b = read(given, s->window), prefix = apply(earlier[v].folded, b);
            s->prefix[v].folded = prefix;
            kept[v].folded = b;
            a = apply(suffix[v].folded, prefix);
        }
#if REFOLDS
        kept[v].own = given;
        if (writes && (SEQUENTIAL || count < s->window))
            a = refold(s, v, j, count);
#endif
        if (writes)
            write(s->run, i, slot, given, a, count);
    }
}

static void slide(const kgen_window_tile *t, void *ring)
{
    const int64_t vectors = kgen_whole_vectors(t->slots) / LANES;
    sliding s = {.slots = t->slots, .vectors = vectors, .window = t->window, .origins = t->origins, .prefix = ring};
    s.nothing = s.prefix + vectors, s.ring = s.nothing + vectors;
    KGEN_UNROLL for (int k = 0; k < INPUTS + OUTPUTS; k++)
        s.run[k] = t->run[k];
    for (int64_t v = 0; v < vectors && !SEQUENTIAL; v++)
        s.nothing[v].folded = init();

    const int64_t before = t->before, length = t->length;
    const bool keeps = t->keeps, writes = t->writes;
    for (int64_t i = 0, j = before % s.window; i < length; i++, j = j + 1 < s.window ? j + 1 : 0) {
        if (j == 0 && before + i > 0 && !SEQUENTIAL)
            fold_suffixes(&s);
        if (writes)
            take_row(&s, i, before + i, j, keeps, true);
        else
            take_row(&s, i, before + i, j, keeps, false);
    }
}
