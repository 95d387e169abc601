// The variants that the runtime calls, and the descriptor.
#pragma once

#define FOLDS (!(OP(SCANS) && OP(IS_SEQUENTIAL)))

#define VARIANT(name) \
    static void NAMED(name)(const kgen_tile *given, void *states) { name(open_tile(given), states); }

#if OP(COMPENSATES)
// The next tile goes on from this one's last result, so a fold takes the very steps of a scan.
KGEN_INLINE void fold_rows(tile t, total *totals) { t.only_folds = true, scan_rows(t, totals); }
KGEN_INLINE void fold_columns(tile t, total *totals) { t.only_folds = true, scan_columns(t, totals); }
#if IS_PERIODIC
KGEN_INLINE void fold_periodic(tile t, total *totals) { t.only_folds = true, scan_periodic(t, totals); }
#endif
#endif

#include "fixed.h"

#if FOLDS && OP(SCANS)
#define VARIANTS(layout) VARIANT(fold_##layout) VARIANT(scan_##layout)
#define DESCRIBED(layout, layouts) .layout = {KGEN_FOR(layouts, fold_##layout), KGEN_FOR(layouts, scan_##layout)}
#elif FOLDS
#define VARIANTS(layout) VARIANT(fold_##layout)
#define DESCRIBED(layout, layouts) .layout.fold = KGEN_FOR(layouts, fold_##layout)
#else
#define VARIANTS(layout) VARIANT(scan_##layout)
#define DESCRIBED(layout, layouts) .layout.scan = KGEN_FOR(layouts, scan_##layout)
#endif

VARIANTS(rows)
VARIANTS(columns)
#if IS_PERIODIC
VARIANTS(periodic)
#endif
#if HAS_FIXED_ROWS
VARIANTS(fixed_rows)
#endif
#if HAS_FIXED_COLUMNS
VARIANTS(fixed_columns)
#endif

static void NAMED(start)(void *states, int64_t vectors)
{
    for (total *t = states; vectors > 0; vectors--)
        *t++ = widen(init());
}

#if !OP(IS_SEQUENTIAL)
static void NAMED(merge)(void *states, const void *later, int64_t vectors)
{
    total *a = states;
    for (const total *b = later; vectors > 0; vectors--, a++)
        *a = combine(*a, *b++);
}
#endif

const kgen_fold_kernel NAMED(kernel) = {
    .signature = KGEN_SIGNATURE(INPUTS, OUTPUTS),
    .state_bytes = sizeof(total),
    .ordered = OP(SCANS) || !OP(COMMUTES) || OP(READS_INDEX),
    .reverse = OP(REVERSES),
    .sequential = OP(IS_SEQUENTIAL),
    .short_positions = OP(SHORTENS_POSITIONS),
    .B = FIXED_B,
    .C = FIXED_C,
    .start = NAMED(start),
#if !OP(SCANS)
    .finish = NAMED(finish),
#endif
    DESCRIBED(rows, KGEN_ROWS),
    DESCRIBED(columns, KGEN_COLUMNS),
#if !OP(IS_SEQUENTIAL)
    .merge = NAMED(merge),
    .blocks = KGEN_FOR(KGEN_BLOCKS, blocks),
#endif
#if IS_PERIODIC
    DESCRIBED(periodic, KGEN_PERIODIC),
    .periodic_blocks = KGEN_FOR(KGEN_PERIODIC_BLOCKS, periodic_blocks),
#endif
#if HAS_FIXED_ROWS
    DESCRIBED(fixed_rows, KGEN_FIXED),
#endif
#if HAS_FIXED_COLUMNS
    DESCRIBED(fixed_columns, KGEN_FIXED),
#endif
};
