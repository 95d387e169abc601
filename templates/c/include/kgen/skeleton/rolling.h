// The loops of a rolling kernel.
//
// The axis is cut into blocks of a window's length, so a window is a suffix of one block and a prefix of the next
// (van Herk; Gil and Werman). A ring holds the suffixes. Each element takes the place of the one that has just been
// used, and at a block's end they are folded from the last back. That is three `apply`s an element.
#pragma once

enum { OPERAND_COUNT = KGEN_COUNT(INPUTS) + KGEN_COUNT(OUTPUTS) };

// A window is folded again from its elements if the op is sequential, or if it is short and `read` uses `count`.
#define REFOLDS (OP(IS_SEQUENTIAL) || OP(READS_COUNT))

typedef struct {
    state folded;
#if REFOLDS
    element own;
#endif
} entry;

typedef struct {
    kgen_run run[OPERAND_COUNT];
    int64_t slots, vectors, window;
    const int64_t *origins;
    bool keeps;
    entry *prefix, *ring, *nothing;  // the last is the empty suffix, which follows the ring
} sliding;

KGEN_INLINE void fold_suffixes(const sliding *s)
{
    for (int64_t end = s->window - 1, first; end > 1; end = first) {
        first = kgen_max(1, end - WINDOW_BAND);
        for (int64_t v = 0; v < s->vectors; v++) {
            entry *e = s->ring + end * s->vectors + v;
            state later = e->folded;
            for (int64_t j = end; j > first; j--)
                e -= s->vectors, e->folded = later = apply(e->folded, later);
        }
    }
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

// The n rows of a tile from i on, which are the visit's from `seen` and a block's from j.
KGEN_INLINE void take_band(const sliding *s, int64_t i, int64_t n, int64_t seen, int64_t j, bool writes, bool spread)
{
    const bool is_first = seen < s->window;
    const int64_t kept_step = s->keeps * s->vectors, suffix_step = is_first ? 0 : s->vectors;
    for (int64_t v = 0; v < s->vectors; v++) {
        const int64_t slot = kgen_min(v * LANES, s->slots - LANES);
        entry *kept = s->ring + j * kept_step + v;
        const entry *suffix = is_first ? s->nothing : kept + s->vectors;
        state prefix = j ? s->prefix[v].folded : init();
        for (int64_t k = 0; k < n; k++, kept += kept_step, suffix += suffix_step) {
            const place at = {s->run, i + k, slot, spread};
            const element given = fetch(at, load_positions(s->origins + slot) + (OP(REVERSES) ? -seen - k : seen + k));
            const int64_t count = kgen_min(seen + k + 1, s->window);
            state a = prefix;
            if (!OP(IS_SEQUENTIAL)) {
                prefix = apply(prefix, kept->folded = read(given, s->window));
                a = apply(suffix->folded, prefix);
            }
#if REFOLDS
            kept->own = given;
            if (writes && (OP(IS_SEQUENTIAL) || count < s->window))
                a = refold(s, v, j + k, count);
#endif
            if (writes)
                write(at, given, a, count);
        }
        s->prefix[v].folded = prefix;
    }
}

static void slide(const kgen_window_tile *t, void *ring)
{
    const int64_t vectors = kgen_whole_vectors(t->slots) / LANES;
    sliding s = {.slots = t->slots, vectors, t->window, t->origins, t->keeps, ring, (entry *)ring + vectors};
    s.nothing = s.ring + (s.keeps ? s.window : 1) * vectors;
    KGEN_UNROLL for (int k = 0; k < OPERAND_COUNT; k++)
        s.run[k] = t->run[k];
    for (int64_t v = 0; v < vectors; v++)
        s.nothing[v].folded = init();

    for (int64_t i = 0, j = t->before % s.window, n; i < t->length; i += n, j = j + n < s.window ? j + n : 0) {
        const int64_t seen = t->before + i;
        n = kgen_min(WINDOW_BAND, kgen_min(t->length - i, s.window - j));
        if (j == 0 && seen > 0 && !OP(IS_SEQUENTIAL))
            fold_suffixes(&s);
        if (t->spread)
            take_band(&s, i, n, seen, j, t->writes, true);
        else
            take_band(&s, i, n, seen, j, t->writes, false);
    }
}

const kgen_rolling_kernel NAMED(kernel) = {
    .signature = KGEN_SIGNATURE(INPUTS, OUTPUTS),
    .entry_bytes = sizeof(entry),
    .reverse = OP(REVERSES),
    .refolds = REFOLDS,
    .slide = slide,
};
