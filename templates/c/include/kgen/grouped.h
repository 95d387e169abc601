// The loops of a grouped kernel, whose file defines its op first. Each element goes to its group's state in a table.
#pragma once

enum {
    KGEN_LABEL_BLOCK = LANES > 32 ? LANES : 32,  // elements that are read together, and may all be of one group
    KGEN_LABELS_AHEAD = 8,                       // how early a group's row of states is asked for
};

typedef struct {
    kgen_run run[INPUTS + OUTPUTS];
    int64_t slots, length, first, groups;
    const int64_t *labels, *counts;
} tile;

KGEN_INLINE tile open_tile(const kgen_group_tile *given)
{
    tile t = {.slots = given->slots, given->length, given->first, given->groups, given->labels, given->counts};
    KGEN_UNROLL for (int k = 0; k < INPUTS + OUTPUTS; k++)
        t.run[k] = given->run[k];
    return t;
}

KGEN_INLINE bool is_label(const tile *t, int64_t label) { return (uint64_t)label + 1 <= (uint64_t)t->groups; }

KGEN_INLINE element numbers_of(const tile *t) { return fetch(t->run, 0, 0, splat_positions(0)); }

static void start(void *states, int64_t vectors)
{
    for (state *a = states; vectors > 0; vectors--)
        *a++ = init();
}

KGEN_RARE void merge(void *states, const void *later, int64_t vectors)
{
    state *a = states;
    for (const state *b = later; vectors > 0; vectors--, a++)
        *a = apply(*a, *b++);
}

// Takes `b` into a group's state, and gives what a scan writes there.
KGEN_INLINE state advance(state *a, state b, int64_t label)
{
    const state before = *a;
    *a = SCANS && label < 0 ? before : apply(before, b);
    return EXCLUSIVE ? before : *a;
}

// ---- One slot: `read` and `write` take vectors of elements, and `apply` one element in every lane ----

KGEN_INLINE positions counts_along(const tile *t, int64_t i)
{
    int64_t found[LANES] = {0};
    for (int l = 0; NEEDS_COUNTS && (READS_COUNT || SCANS) && l < LANES && i + l < t->length; l++) {
        const int64_t label = t->labels[i + l];
        found[l] = is_label(t, label) ? t->counts[label] : 0;
    }
    return load_positions(found);
}

KGEN_INLINE element fetch_along(const tile *t, int64_t i)
{
    return fetch(t->run, 0, i, REVERSE ? t->first - i - lane_positions() : t->first + i + lane_positions());
}

KGEN_INLINE bool are_alike(const int64_t *labels, int n)
{
    int64_t differences = labels[0] ^ labels[n - 1];
    if (differences)
        return false;
    for (int k = 0; k < n; k++)
        differences |= labels[k] ^ labels[0];
    return !differences;
}

// The n elements from i on. A run of one label stays in registers.
KGEN_INLINE bool fold_block(const tile *t, state *table, int64_t i, int n, state *block)
{
    const int64_t *labels = t->labels + i;
    for (int k = 0; k < n; k += LANES)
        block[k / LANES] = read(fetch_along(t, i + k), counts_along(t, i + k));
    const int run = n == KGEN_LABEL_BLOCK && are_alike(labels, n) ? n : 1;
    for (int k = 0; k < n; k += run) {
        const int64_t label = labels[k];
        if (!is_label(t, label))
            return false;
        state a = get(table, label + LANES);
        for (int next = k; next < k + run; next++) {
            const state written = advance(&a, get(block, next), label);
            if (SCANS)
                set(block, next, written);
        }
        set(table, label + LANES, a);
    }
    return true;
}

static bool fold_elements(const kgen_group_tile *given, void *table)
{
    const tile t = open_tile(given);
    state block[KGEN_LABEL_BLOCK / LANES];
    for (int64_t i = 0, n; i < t.length; i += n) {
        // Odd elements come first, so that whole vectors overwrite what their store spills.
        n = (t.length - i) % LANES ? t.length % LANES : kgen_min(KGEN_LABEL_BLOCK, t.length - i);
        if (!(n == KGEN_LABEL_BLOCK ? fold_block(&t, table, i, KGEN_LABEL_BLOCK, block) : fold_block(&t, table, i, n, block)))
            return false;
        for (int k = 0; SCANS && k < n; k += LANES)
            write(t.run, 0, i + k, fetch_along(&t, i + k), block[k / LANES], counts_along(&t, i + k));
    }
    return true;
}

KGEN_RARE void finish_elements(const kgen_group_tile *given, const void *table)
{
    const tile t = open_tile(given);
    const state *states = (const state *)table + 1 + t.first / LANES;
    for (int64_t g = 0; g < t.length; g += LANES)
        write(t.run, 0, g, numbers_of(&t), *states++, load_positions(t.counts + NEEDS_COUNTS * (t.first + g)));
}

// ---- Several slots: vectors go across them ----

static bool fold_rows(const kgen_group_tile *given, void *table)
{
    const tile t = open_tile(given);
    const int64_t vectors = kgen_whole_vectors(t.slots) / LANES;
    for (int64_t i = 0; i < t.length; i++) {
        const int64_t label = t.labels[i], coming = t.labels[kgen_min(i + KGEN_LABELS_AHEAD, t.length - 1)];
        if (!is_label(&t, label))
            return false;
        const positions count = splat_positions(t.counts[NEEDS_COUNTS * label]);
        state *a = (state *)table + (label + 1) * vectors;
        for (int64_t v = 0; v < vectors; v++) {
            const int64_t slot = kgen_min(v * LANES, t.slots - LANES);
            const element own = fetch(t.run, i, slot, splat_positions(REVERSE ? t.first - i : t.first + i));
            kgen_prefetch_ahead(table, (int64_t)((((uint64_t)coming + 1) * vectors + v) * sizeof(state)));
            const state written = advance(&a[v], read(own, count), label);
            if (SCANS)
                write(t.run, i, slot, own, written, count);
        }
    }
    return true;
}

KGEN_RARE void finish_rows(const kgen_group_tile *given, const void *table)
{
    const tile t = open_tile(given);
    const int64_t vectors = kgen_whole_vectors(t.slots) / LANES;
    const state *states = (const state *)table + (t.first + 1) * vectors;
    for (int64_t g = 0; g < t.length; g++) {
        const positions count = splat_positions(t.counts[NEEDS_COUNTS * (t.first + g)]);
        for (int64_t v = 0; v < vectors; v++)
            write(t.run, g, kgen_min(v * LANES, t.slots - LANES), numbers_of(&t), *states++, count);
    }
}
