#include "fold.h"

#include "kgen/isa.h"

// Cuts tiles of about so many elements, and returns whether they need staging.
static bool cut_tiles(kgen_folding *fold, int64_t elements)
{
    kgen_group *slots = &fold->slots, *range = &fold->range;
    const int lanes = fold->kernel->signature.lanes;
    const int64_t columns = kgen_last_axis(slots)->extent;
    // A reduction down the columns of several inputs takes splats, and does best on whole rows.
    const bool is_joint = !fold->by_rows && fold->kernel->finish && fold->kernel->signature.inputs > 1;
    if (fold->by_rows) {
        // Where the slots are the inner axis, a tile takes several at once to use whole cache lines.
        // A memory-bound reduction reads a few far-apart rows side by side.
        const int abreast = fold->outgrows_cache && kgen_is_memory_bound(fold->kernel) ? ROWS_ABREAST : 1;
        const int64_t together = kgen_min(columns, fold->transposes ? 32 : abreast);
        kgen_cut(range, kgen_max(MIN_PIECE, elements / together), MIN_PIECE);
        kgen_cut(slots, kgen_min(MAX_SLOTS, kgen_max(together, elements / range->largest)), 64);
    } else {
        // Parts of short rows are slow to transpose.
        const int64_t height = fold->transposes ? kgen_min(range->size, 2 * LONG_RANGE) : 16;
        int64_t width = kgen_min(MAX_SLOTS, kgen_max(MIN_PIECE, elements / kgen_min(range->size, height)));
        if (range->size < (is_joint ? SHARED_JOINT_RANGE : SHARED_RANGE))  // then threads share only the slots
            width = kgen_min(width, kgen_max(2 * MIN_PIECE, slots->size / 4));
        else if (fold->kernel->sequential)
            width = kgen_min(width, kgen_round_up(kgen_max(2 * lanes, slots->size / 4), lanes));

        // Narrow (B, C) blocks are rows of a matrix, which is transposed so that vectors go across A.
        slots->turned = columns < lanes && slots->ndim > 1 && !fold->transposes
            && slots->axis[slots->ndim - 2].extent >= 2 * lanes;
        if (slots->turned)
            width = columns * kgen_round_up(kgen_max(2 * lanes, width / columns), lanes);
        const bool worth_a_tile = columns >= lanes && columns * range->size >= TILE_WORTH;
        kgen_cut(slots, width, worth_a_tile ? 0 : MIN_PIECE);
        kgen_cut(range, kgen_max(height, elements / kgen_max(lanes, slots->largest)), height);
    }
    fold->pads = !fold->by_rows;
    fold->tiling.rows = fold->by_rows ? slots : range;
    fold->tiling.along = fold->by_rows ? range : slots;
    return kgen_plan_access(&fold->tiling, is_joint ? KGEN_OR_SPLAT : KGEN_CONTIGUOUS, fold->pads ? lanes : 0);
}

// Plans to take the tiles in place, and returns whether their rows of so many elements follow each other at once.
static bool take_dense_tiles(kgen_folding *fold, int64_t row)
{
    fold->pads = false;
    fold->tiling.rows = fold->by_rows ? &fold->slots : &fold->range;
    fold->tiling.along = fold->by_rows ? &fold->range : &fold->slots;
    bool dense = !kgen_plan_access(&fold->tiling, KGEN_CONTIGUOUS, 0);
    for (int k = 0; k < fold->tiling.operands && fold->tiling.rows->size > 1; k++)
        dense &= fold->tiling.access[k].row_step == row * fold->kernel->signature.itemsize[k];
    return dense;
}

// Tries the kernel's variant with constant extents, which takes C-ordered arrays in place.
static bool cut_fixed_tiles(kgen_folding *fold, int64_t elements)
{
    const kgen_fold_kernel *kernel = fold->kernel;
    kgen_group *slots = &fold->slots, *range = &fold->range;
    const int64_t columns = fold->by_rows ? 1 : kgen_last_axis(slots)->extent;
    const int lanes = kernel->signature.lanes;
    const bool is_one_of_many = columns * range->size < 4 * LONG_RANGE && slots->size > 4 * columns;
    const bool too_small = fold->by_rows ? !kernel->B && range->size < lanes
                                         : (columns < lanes && range->size < lanes) || is_one_of_many;
    fold->variant = fold->by_rows ? kernel->fixed_rows : kernel->fixed_columns;
    if (!(fold->variant.fold || fold->variant.scan) || too_small
        || (kernel->B && kernel->B != range->size)
        || (kernel->C ? kernel->C != columns : !fold->by_rows && columns < lanes))
        return false;

    if (!fold->by_rows)
        kgen_cut(slots, kernel->C ? kernel->C : MAX_SLOTS, 0);
    kgen_cut(range, kernel->B ? kernel->B : kgen_max(16, elements / (fold->by_rows ? 1 : slots->largest)), INT64_MAX);
    if (fold->by_rows)
        kgen_cut(slots, kgen_min(MAX_SLOTS, kgen_max(1, elements / range->largest)), 64);
    return take_dense_tiles(fold, fold->by_rows ? range->size : columns);
}

// Tries a long, narrow block as one run.
static bool cut_periodic_tiles(kgen_folding *fold, int64_t elements)
{
    const kgen_signature *signature = &fold->kernel->signature;
    const int64_t columns = kgen_last_axis(&fold->slots)->extent;
    const int64_t widest = fold->kernel->finish ? signature->lanes / 2 : signature->lanes - 1;
    fold->variant = fold->kernel->periodic;
    if (!fold->variant.fold || columns > widest || fold->range.size < LONG_RANGE)
        return false;
    kgen_cut(&fold->slots, columns, 0);
    kgen_cut(&fold->range, elements / columns, INT64_MAX);
    return take_dense_tiles(fold, columns);
}

// Tries a vector for each row of a long, narrow block.
static bool cut_narrow_tiles(kgen_folding *fold, int64_t elements)
{
    const int lanes = fold->kernel->signature.lanes;
    const int64_t columns = kgen_last_axis(&fold->slots)->extent;
    if (!fold->kernel->finish || columns >= lanes || fold->range.size < LONG_RANGE
        || !kgen_fills_enough_lanes(fold))
        return false;
    fold->by_rows = false;
    fold->pads = true;
    fold->variant = fold->kernel->columns;
    fold->tiling.rows = &fold->range;
    fold->tiling.along = &fold->slots;
    kgen_cut(&fold->slots, columns, 0);
    kgen_cut(&fold->range, elements / lanes, 16);
    return kgen_plan_overruns(&fold->tiling, lanes);
}

static int64_t direct_tile_elements(const kgen_folding *fold)
{
    const kgen_signature *signature = &fold->kernel->signature;
    const int64_t part = fold->kernel->finish ? fold->slots.size * fold->range.size / PLENTY_OF_TILES : 0;
    return kgen_max(kgen_elements_in(signature, FOLD_TILE_BYTES),
                    kgen_min(part, kgen_elements_in(signature, LARGEST_TILE_BYTES)));
}

static void plan_fold_tiles(kgen_folding *fold)
{
    const int lead = fold->lead;
    const kgen_signature *signature = &fold->kernel->signature;
    const kgen_axis *columns = kgen_last_axis(&fold->slots);
    const int64_t direct = direct_tile_elements(fold), length = fold->range.size;
    const bool range_is_inner = kgen_distance(kgen_last_axis(&fold->range), lead) <= kgen_distance(columns, lead);
    fold->by_rows = range_is_inner;
    if (cut_fixed_tiles(fold, direct))
        return;

    if (!range_is_inner && (cut_periodic_tiles(fold, direct) || cut_narrow_tiles(fold, direct)))
        return;

    // Vectors go along the inner axis, unless it is too short for them or must be taken in order.
    if (fold->kernel->sequential)
        fold->by_rows = length >= signature->lanes && fold->slots.size < kgen_min(signature->lanes, FEW_SEQUENTIAL_SLOTS);
    else if (range_is_inner)
        fold->by_rows = length >= signature->lanes
            && (length >= 2 * signature->lanes || kgen_is_memory_bound(fold->kernel)
                || fold->slots.size < signature->lanes);
    else
        fold->by_rows = columns->extent < signature->lanes && length >= kgen_max(LONG_RANGE, signature->lanes);
    fold->transposes = fold->by_rows != range_is_inner;
    fold->variant = fold->by_rows ? fold->kernel->rows : fold->kernel->columns;
    if (cut_tiles(fold, direct))
        cut_tiles(fold, kgen_elements_in(signature, STAGED_TILE_BYTES));
}

void kgen_plan_fold(kgen_folding *fold)
{
    const kgen_fold_kernel *kernel = fold->kernel;
    const kgen_signature *signature = &kernel->signature;
    if (kernel->finish)
        fold->tiling.operands = signature->inputs;
    if (fold->range.size == 0) {
        kgen_cut(&fold->slots, MAX_SLOTS, MIN_PIECE);
        fold->tiling.rows = &fold->slots;
        fold->tiling.along = &fold->range;
        fold->tiling.operands = 0;
        fold->tiling.stages = false;
        fold->by_rows = true;
    } else {
        plan_fold_tiles(fold);
    }
    fold->vectors = kgen_ceil_div(fold->slots.largest, signature->lanes);
    fold->state_bytes = kgen_round_up(fold->vectors * kernel->state_bytes, 64);
}

kgen_status kgen_fold_lacks(const kgen_folding *fold)
{
    if (fold->range.size && !KGEN_IS_BUILT(*(fold->variant.fold ? fold->variant.fold : fold->variant.scan)))
        return KGEN_NOT_BUILT;
    return kgen_lacks_transposer(&fold->tiling) ? KGEN_NO_TRANSPOSER : KGEN_OK;
}

void kgen_fetch_fold(const kgen_folding *fold, char *scratch, const kgen_piece *slots, const kgen_piece *range,
                     kgen_tile *tile)
{
    kgen_fetch(&fold->tiling, scratch, fold->by_rows ? slots : range, fold->by_rows ? range : slots, tile->run);
    tile->slots = fold->pads ? kgen_max(slots->size, fold->kernel->signature.lanes) : slots->size;
    tile->length = range->size;
    tile->index = range->first;
    tile->count = fold->range.size;
    tile->outgrows_cache = fold->outgrows_cache && !fold->tiling.stages;
}

void kgen_move_slots(const kgen_folding *fold, const kgen_piece *slots, int k, char *buffer, char *spare)
{
    const kgen_signature *signature = &fold->kernel->signature;
    char *array = fold->tiling.data[k] + slots->offset[k];
    kgen_box box;
    box.ndim = 0;
    kgen_add_sides(&box, &fold->slots, slots, k, 1);
    if (k < signature->inputs)
        kgen_pack(buffer, array, &box, fold->tiling.arrays[k].format, signature->itemsize[k], spare);
    else
        kgen_unpack(array, buffer, &box, fold->tiling.arrays[k].format, signature->itemsize[k], spare);
}

kgen_status kgen_fold(const kgen_fold_kernel *kernel, const kgen_array *arrays, uint64_t axes,
                      kgen_workspace *workspace)
{
    const kgen_signature *signature = &kernel->signature;
    const int64_t at_once = kernel->finish && !kgen_only_asks(workspace) ? kgen_size_at_once(kernel, arrays, axes) : 0;
    if (at_once)
        return kgen_reduce_at_once(kernel, arrays, at_once);
    if (!kgen_only_asks(workspace) && kgen_overlaps(signature, arrays, false))
        return KGEN_OVERLAP;
    int64_t shape[KGEN_MAX_AXES];
    const int ndim = kgen_common_shape(arrays, signature->inputs, shape);
    kgen_folding fold;
    fold.kernel = kernel;
    fold.lead = kgen_lead_of(arrays, signature->inputs);
    fold.slots = kgen_collect(fold.storage, signature, arrays, ndim, shape, ~axes, axes);
    fold.range = kgen_collect(fold.storage + fold.slots.ndim, signature, arrays, ndim, shape, axes, axes);
    if (fold.slots.size == 0)
        return KGEN_OK;

    int64_t bytes = 0;
    for (int k = 0; k < signature->inputs + (kernel->finish ? 0 : signature->outputs); k++)
        bytes += signature->itemsize[k];
    fold.outgrows_cache = fold.slots.size * fold.range.size >= 2 * STREAMED_BYTES / bytes;
    kgen_start_tiling(&fold.tiling, signature, arrays);
    kgen_follow(&fold.slots, fold.lead, fold.tiling.data);
    kgen_merge(&fold.slots);
    if (!kernel->ordered && fold.range.size)
        kgen_follow(&fold.range, fold.lead, fold.tiling.data);
    kgen_merge(&fold.range);
    if (kgen_take_as_blocks(&fold))
        return kgen_blocks(&fold, workspace);
    return (kernel->finish ? kgen_reduce : kernel->start ? kgen_scan : kgen_rows)(&fold, workspace);
}
