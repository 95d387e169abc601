// What reductions and scans share: the choice of a variant and of tiles.
//
// That choice depends on the layout alone, never on the number of threads or on addresses, and so
// does the order in which elements are combined. That is why results have the same bits every time.
#pragma once

#include "tiles.h"

typedef struct {
    const kgen_fold_kernel *kernel;
    kgen_tiling tiling;
    kgen_group slots, range;  // A and C together, and B
    bool by_rows;
    bool transposes;  // rows of tiles go across the inner axis of the arrays
    bool pads;        // tiles with fewer slots than lanes
    kgen_variant variant;
    int64_t vectors;      // of states, for the largest piece of slots
    int64_t state_bytes;  // of those
    kgen_axis storage[KGEN_MAX_AXES + 2];
} kgen_folding;

// Lines up the arrays, and returns the input whose layout decides. If A or C is empty, it does no more.
int kgen_open_fold(kgen_folding *fold, const kgen_fold_kernel *kernel, const kgen_array *arrays, uint64_t axes);

// Likewise, and plans the tiles of a reduction or a scan.
void kgen_plan_fold(kgen_folding *fold, const kgen_fold_kernel *kernel, const kgen_array *arrays, uint64_t axes);

typedef kgen_status kgen_fold_fn(const kgen_fold_kernel *kernel, const kgen_array *arrays, uint64_t axes,
                                 kgen_workspace *workspace);
kgen_fold_fn kgen_reduce, kgen_scan, kgen_rows;

// Fills in a tile, packing its staged inputs.
void kgen_fetch_fold(const kgen_folding *fold, char *scratch, const kgen_piece *slots, const kgen_piece *range,
                     kgen_tile *tile);

// Whether there are so few pieces of slots that threads have to share B.
static inline bool kgen_needs_split(const kgen_folding *fold, int64_t few)
{
    return fold->slots.pieces < few && fold->range.pieces > 1;
}
