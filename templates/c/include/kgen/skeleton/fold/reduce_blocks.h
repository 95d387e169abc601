// Reduces whole (B, C) blocks: each down a vector of its columns at a time, or several narrow ones side by side.
#pragma once

#include "short.h"

KGEN_INLINE total run_down(tile t, int64_t slot)
{
    total all = widen(init());
    for (int64_t first = 0, end; first < t.length; first = end) {
        end = kgen_band_end(first, t.length);
        const state band = fold_band(t, slot, first, end);
        all = first == 0 ? widen(band) : join_band(all, band);
    }
    return all;
}

// Row i of `group` narrow blocks, side by side. Each load starts where that puts its block in its own lanes.
KGEN_INLINE state read_group(tile t, int group, int64_t i)
{
    state a = read_across(t, 0, i);
    for (int g = 1; g < group; g++)
        a = blend(a, read_across(t, g * (t.length - 1) * t.slots, i), lane_numbers() >= (lane)(g * t.slots));
    return a;
}

// Reads the elements that `picks` numbers, out of the next two vectors.
KGEN_INLINE state read_picks(tile t, vlane picks, int64_t i)
{
#define PICK(name, k, size, memory, lane)                                                  \
    mix_##lane(load_##memory(t.run[k].data), load_##memory(t.run[k].data + LANES * size), \
               KGEN_RESIZE(picks, mask_##lane)),
    return read(INPUTS(PICK) POSITION(t.index + i), t.count);
}

// Folds tiny blocks, as many at a time as fit two vectors. Returns how many that was.
KGEN_INLINE int64_t fold_within_vectors(tile *t, int64_t count, const int64_t *steps, char *const *out)
{
    const lane columns = t->slots;
    const int64_t group = 2 * LANES / (t->length * columns);
    const vlane first_row = lane_numbers() + divide_lanes(columns) * (lane)((t->length - 1) * columns);
    int64_t block = 0;
    for (; block + group <= count; block += group, *t = skip_blocks(*t, group, steps)) {
        vlane picks = first_row;
        state a = read_picks(*t, picks, 0);
        for (int64_t i = 1; i < t->length; i++)
            a = append(a, read_picks(*t, picks += columns, i));
        write_total(widen(a), t->count, out, block * columns);
    }
    return block;
}

static void NAMED(blocks)(const kgen_tile *given, int64_t count, const int64_t *steps)
{
    tile t = open_tile(given);
    char *out[] = {OUTPUTS(GIVEN_DATA)};
    if (IS_SHORT)
        t.length = t.count = SHORT_B;
    if (IS_SHORT && run_short_blocks(t, count, steps, out))
        return;
    const int group = t.length <= LONGEST_BAND ? (int)(LANES / t.slots) : 1;
    int64_t block = kgen_is_tiny_block(t.length, t.slots, LANES) ? fold_within_vectors(&t, count, steps, out) : 0;
    for (; group > 1 && block + group <= count; block += group, t = skip_blocks(t, group, steps)) {
        state a = read_group(t, group, 0);
        for (int64_t i = 1; i < t.length; i++)
            a = append(a, read_group(t, group, i));
        write_total(widen(a), t.count, out, block * t.slots);
    }
    for (; block < count; block++, t = skip_blocks(t, 1, steps)) {
        for (int64_t next = 0; next < t.slots; next += LANES) {
            const int64_t slot = kgen_max(0, kgen_min(next, t.slots - LANES));
            prefetch_in_order(t, 0, t.length, slot);
            write_total(run_down(t, slot), t.count, out, block * t.slots + slot);
        }
    }
}
