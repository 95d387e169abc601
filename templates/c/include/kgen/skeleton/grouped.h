// The loops of a grouped kernel. Each element goes to its group's state in a table.
#pragma once

enum { OPERAND_COUNT = KGEN_COUNT(INPUTS) + KGEN_COUNT(OUTPUTS) };

enum {
    LABEL_BLOCK = LANES > LABELS_TOGETHER ? LANES : LABELS_TOGETHER,
    CACHED_STATES = CACHED_STATE_BYTES * LANES / sizeof(state),
};

typedef struct {
    kgen_run run[OPERAND_COUNT];
    int64_t slots, length, first, groups;
    const int64_t *labels, *counts;
} tile;

KGEN_INLINE tile open_tile(const kgen_group_tile *given)
{
    tile t = {.slots = given->slots, given->length, given->first, given->groups, given->labels, given->counts};
    KGEN_UNROLL for (int k = 0; k < OPERAND_COUNT; k++)
        t.run[k] = given->run[k];
    return t;
}

KGEN_INLINE place at(const tile *t, int64_t row, int64_t column) { return (place){t->run, row, column, false}; }
KGEN_INLINE bool is_label(const tile *t, int64_t label) { return (uint64_t)label + 1 <= (uint64_t)t->groups; }

KGEN_INLINE element numbers_of(const tile *t) { return fetch(at(t, 0, 0), splat_positions(0)); }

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
    *a = OP(SCANS) && label < 0 ? before : apply(before, b);
    return OP(EXCLUDES) ? before : *a;
}

// ---- One slot: `read` and `write` take vectors of elements, and `apply` one element in every lane ----

KGEN_INLINE positions counts_along(const tile *t, int64_t i)
{
    int64_t found[LANES] = {0};
    for (int l = 0; OP(NEEDS_COUNTS) && (OP(READS_COUNT) || OP(SCANS)) && l < LANES && i + l < t->length; l++) {
        const int64_t label = t->labels[i + l];
        found[l] = is_label(t, label) ? t->counts[label] : 0;
    }
    return load_positions(found);
}

KGEN_INLINE element fetch_along(const tile *t, int64_t i)
{
    return fetch(at(t, 0, i), OP(REVERSES) ? t->first - i - lane_positions() : t->first + i + lane_positions());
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

// Takes n elements of a block, from k on, that have one label.
KGEN_INLINE bool take_run(const tile *t, state *table, int64_t label, state *block, unsigned k, unsigned n)
{
    if (!is_label(t, label))
        return false;
    state a = get(table, label + LANES);
    KGEN_UNROLL_SOME for (unsigned next = k; next < k + n; next++) {
        const state written = advance(&a, get(block, next), label);
        if (OP(SCANS))
            set(block, next, written);
    }
    set(table, label + LANES, a);
    return true;
}

// The n elements from i on. A whole block of one label stays in registers.
KGEN_INLINE bool fold_block(const tile *t, state *table, int64_t i, unsigned n, bool is_whole)
{
    const int64_t *labels = t->labels + i;
    state block[LABEL_BLOCK / LANES];
    for (unsigned k = 0; k < n; k += LANES)
        block[k / LANES] = read(fetch_along(t, i + k), counts_along(t, i + k));
    if (is_whole && are_alike(labels, n)) {
        if (!take_run(t, table, *labels, block, 0, n))
            return false;
    } else {
        if (is_whole && t->groups > CACHED_STATES && i + 2 * n <= t->length)
            KGEN_UNROLL_SOME for (unsigned k = n; k < 2 * n; k++)
                kgen_prefetch_ahead((const char *)table, (int64_t)(((uint64_t)labels[k] / LANES + 1) * sizeof(state)));
        KGEN_UNROLL_SOME for (unsigned k = 0; k < n; k++)
            if (!take_run(t, table, labels[k], block, k, 1))
                return false;
    }
    for (unsigned k = 0; OP(SCANS) && k < n; k += LANES)
        write(at(t, 0, i + k), fetch_along(t, i + k), block[k / LANES], counts_along(t, i + k));
    return true;
}

// Odd elements come first, so that whole vectors overwrite what their store spills.
static bool fold_elements(const kgen_group_tile *given, void *table)
{
    const tile t = open_tile(given);
    for (int64_t i = 0, n; i < t.length; i += n) {
        n = (t.length - i) % LANES ? t.length % LANES : kgen_min(LABEL_BLOCK, t.length - i);
        const bool is_whole = n == LABEL_BLOCK;
        if (is_whole ? !fold_block(&t, table, i, LABEL_BLOCK, true) : !fold_block(&t, table, i, n, false))
            return false;
    }
    return true;
}

KGEN_RARE void finish_elements(const kgen_group_tile *given, const void *table)
{
    const tile t = open_tile(given);
    const state *states = (const state *)table + 1 + t.first / LANES;
    for (int64_t g = 0; g < t.length; g += LANES)
        write(at(&t, 0, g), numbers_of(&t), *states++, load_positions(t.counts + OP(NEEDS_COUNTS) * (t.first + g)));
}

// ---- Several slots: vectors go across them ----

static bool fold_rows(const kgen_group_tile *given, void *table)
{
    const tile t = open_tile(given);
    const int64_t vectors = kgen_whole_vectors(t.slots) / LANES;
    for (int64_t i = 0; i < t.length; i++) {
        const int64_t label = t.labels[i], coming = t.labels[kgen_min(i + LABELS_AHEAD, t.length - 1)];
        if (!is_label(&t, label))
            return false;
        const positions count = splat_positions(t.counts[OP(NEEDS_COUNTS) * label]);
        state *a = (state *)table + (label + 1) * vectors;
        for (int64_t v = 0; v < vectors; v++) {
            const int64_t slot = kgen_min(v * LANES, t.slots - LANES);
            const element own = fetch(at(&t, i, slot), splat_positions(OP(REVERSES) ? t.first - i : t.first + i));
            kgen_prefetch_ahead(table, (int64_t)((((uint64_t)coming + 1) * vectors + v) * sizeof(state)));
            const state written = advance(&a[v], read(own, count), label);
            if (OP(SCANS))
                write(at(&t, i, slot), own, written, count);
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
        const positions count = splat_positions(t.counts[OP(NEEDS_COUNTS) * (t.first + g)]);
        for (int64_t v = 0; v < vectors; v++)
            write(at(&t, g, kgen_min(v * LANES, t.slots - LANES)), numbers_of(&t), *states++, count);
    }
}

const kgen_grouped_kernel NAMED(kernel) = {
    .signature = KGEN_SIGNATURE(INPUTS, OUTPUTS),
    .state_bytes = sizeof(state),
    .reverse = OP(REVERSES),
    .needs_counts = OP(NEEDS_COUNTS),
    .start = start,
    .merge = OP(SCANS) || OP(IS_SEQUENTIAL) ? NULL : merge,
    .elements = {fold_elements, OP(SCANS) ? NULL : finish_elements},
    .rows = {fold_rows, OP(SCANS) ? NULL : finish_rows},
};
