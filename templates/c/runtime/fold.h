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
    int lead;                 // the input whose layout decides
    bool by_rows;
    bool transposes;  // rows of tiles go across the inner axis of the arrays
    bool pads;        // tiles with fewer slots than lanes
    bool outgrows_cache;  // too large for the caches
    kgen_variant variant;
    int64_t vectors;      // of states, for the largest piece of slots
    int64_t state_bytes;  // of those
    kgen_axis storage[KGEN_MAX_AXES + 2];
} kgen_folding;

// Plans the tiles of a reduction or a scan.
void kgen_plan_fold(kgen_folding *fold);

// What has to be compiled before the planned tiles can run, or KGEN_OK.
kgen_status kgen_fold_lacks(const kgen_folding *fold);

// kgen_fold lines up the arrays and, unless A or C is empty, goes on with one of these.
typedef kgen_status kgen_fold_fn(kgen_folding *fold, kgen_workspace *workspace);
kgen_fold_fn kgen_reduce, kgen_scan, kgen_rows, kgen_blocks;

// Whether the layout suits kgen_blocks. If so, the last axis of the slots is then C.
bool kgen_take_as_blocks(kgen_folding *fold);

// The commonest small reduction needs no plan: the whole of one C-ordered array. Its size, or else 0.
int64_t kgen_size_at_once(const kgen_fold_kernel *kernel, const kgen_array *arrays, uint64_t axes);
kgen_status kgen_reduce_at_once(const kgen_fold_kernel *kernel, const kgen_array *arrays, int64_t n);

// Moves an operand that has an element for each slot: an input to `buffer`, or an output from it.
void kgen_move_slots(const kgen_folding *fold, const kgen_piece *slots, int k, char *buffer, char *spare);

// Fills in a tile, packing its staged inputs.
void kgen_fetch_fold(const kgen_folding *fold, char *scratch, const kgen_piece *slots, const kgen_piece *range,
                     kgen_tile *tile);

// Whether there are so few pieces of slots that threads have to share B.
static inline bool kgen_needs_split(const kgen_folding *fold, int64_t few)
{
    return fold->slots.pieces < few && fold->range.pieces > 1 && !fold->kernel->sequential;
}

// Whether a reduction is so cheap that joining lanes costs it less than a transposition.
static inline bool kgen_is_memory_bound(const kgen_fold_kernel *kernel)
{
    return kernel->finish && !kernel->ordered && kernel->signature.cost <= 3 * kernel->signature.inputs;
}

// Whether a reduction of a C that is narrower than a vector wastes less on idle lanes than on a transposition.
static inline bool kgen_fills_enough_lanes(const kgen_folding *fold)
{
    const kgen_signature *signature = &fold->kernel->signature;
    return kgen_last_axis(&fold->slots)->extent > kgen_min(signature->lanes, 16) / 4 + (signature->cost > 3);
}
