// The loops of a mesh op, whose `move` takes n elements of SIZE bytes one way or the other.
#pragma once

// Moves rows of under 2 * n elements. Sums go in pieces of n, n / 2, ..., and copies of at least n in two that overlap.
KGEN_INLINE void move_short(char *data, char *value, int n, int64_t length)
{
#if OP(ADDS)
    KGEN_UNROLL for (int bit = __builtin_ctz(n); bit >= 0; bit--) {
        const int64_t done = length & -(2 << bit);
        if (length >> bit & 1)
            move(data + done * SIZE, value + done * SIZE, 1 << bit);
    }
#else
    move(data, value, n);
    move(data + (length - n) * SIZE, value + (length - n) * SIZE, n);
#endif
}

static void NAMED(elements)(kgen_run data, kgen_picks picks, kgen_run value, int64_t n)
{
    KGEN_UNROLL for (int few = 1; few < FEW_PICKS; few++) {
        if (picks.count != few)
            continue;
        int64_t offset[FEW_PICKS];
        memcpy(offset, picks.offset, few * sizeof *offset);
        for (; n > 0; n--, data.data += data.step, value.data += value.step)
            KGEN_UNROLL for (int r = 0; r < few; r++)
                move(data.data + offset[r], kgen_row(value, r), 1);
    }
    for (; n > 0; n--, data.data += data.step, value.data += value.step)
        _Pragma("GCC unroll 4") for (int64_t r = 0; r < picks.count; r++)
            move(data.data + picks.offset[r], kgen_row(value, r), 1);
}

static void NAMED(rows)(kgen_run data, kgen_picks picks, kgen_run value, int64_t n)
{
    KGEN_UNROLL for (int bit = 0; bit <= __builtin_ctz(LANES); bit++)
        if (n >> bit == 1)
            for (int64_t r = 0; r < picks.count; r++) {
                __builtin_prefetch(data.data + picks.offset[kgen_min(r + SHORT_PICKS_AHEAD, picks.count - 1)]);
                move_short(data.data + picks.offset[r], kgen_picked_row(value, picks, r), 1 << bit, n);
            }

    const int64_t ahead = kgen_rows_ahead(n * SIZE);
    for (int64_t r = 0; r < picks.count && n >= 2 * LANES; r++) {
        const int64_t next = kgen_min(r + ahead, picks.count - 1);
        char *d = data.data + picks.offset[r], *v = kgen_picked_row(value, picks, r);
        const char *next_d = data.data + picks.offset[next], *next_v = kgen_picked_row(value, picks, next);
        int64_t i = 0;
        for (; i + 2 * LANES <= n; i += LANES) {
            kgen_ask_ahead(d, next_d, i * SIZE, n * SIZE);
            kgen_ask_ahead(v, next_v, i * SIZE, n * SIZE);
            move(d + i * SIZE, v + i * SIZE, LANES);
        }
        kgen_ask_for_end(next_d, n * SIZE);
        kgen_ask_for_end(next_v, n * SIZE);
        move_short(d + i * SIZE, v + i * SIZE, LANES, n - i);
    }
}

static void NAMED(strided)(kgen_run data, kgen_picks picks, kgen_run value, int64_t n)
{
    for (int64_t r = 0; r < picks.count; r++) {
        char *d = data.data + picks.offset[r], *v = kgen_picked_row(value, picks, r);
        _Pragma("GCC unroll 4") for (int64_t i = 0; i < n; i++)
            move(d + i * data.step, v + i * value.step, 1);
    }
}

const kgen_mesh_kernel NAMED(kernel) = {
    .signature = {.inputs = 1, .outputs = 1, .lanes = LANES, .cost = 1, .itemsize = {SIZE, SIZE}},
    .writes = OP(WRITES_DATA),
    .elements = NAMED(elements),
    .rows = NAMED(rows),
    .strided = NAMED(strided),
};
