// Runs a row kernel. A tile has the whole of B, and is small enough to stay in the cache between passes.
#include "fold.h"
#include "pool.h"

typedef struct {
    kgen_folding *fold;
    char *scratch;
    int64_t own;         // where a worker's buffers start: a spare, the per-slot operands', the kept values'
    int64_t slot_bytes;  // of each of the first two kinds
    int64_t kept_step, kept_bytes;
} row_call;

static void run_row_tile(void *context, int64_t task, int worker)
{
    const row_call *call = context;
    const kgen_folding *fold = call->fold;
    const kgen_fold_kernel *kernel = fold->kernel;
    const int inputs = kernel->signature.inputs, operands = fold->tiling.operands;
    char *scratch = call->scratch + worker * fold->tiling.scratch_bytes;
    char *spare = scratch + call->own, *next = spare + call->slot_bytes;
    kgen_piece slots, range;
    kgen_tile tile;
    kgen_find_piece(&fold->slots, task, &slots);
    kgen_find_piece(&fold->range, 0, &range);
    kgen_fetch_fold(fold, scratch, &slots, &range, &tile);
    for (int k = 0; k < operands; k++) {
        if (!(kernel->per_slot >> k & 1))
            continue;
        tile.run[k] = (kgen_run){next, kernel->signature.itemsize[k], 0};
        if (k < inputs)
            kgen_move_slots(fold, &slots, k, next, spare);
        next += call->slot_bytes;
    }
    for (int j = 0; j < kernel->kept; j++)
        tile.run[operands + j] = (kgen_run){next + j * call->kept_bytes, 0, call->kept_step};

    fold->variant.fold(&tile, NULL);
    kgen_commit(&fold->tiling, scratch, fold->by_rows ? &slots : &range, fold->by_rows ? &range : &slots);
    for (int k = inputs; k < operands; k++)
        if (kernel->per_slot >> k & 1)
            kgen_move_slots(fold, &slots, k, tile.run[k].data, spare);
}

// Returns whether the tiles need staging.
static bool cut_row_tiles(kgen_folding *fold, int64_t bytes, int64_t fewest)
{
    const kgen_signature *signature = &fold->kernel->signature;
    const int64_t slots = kgen_min(MAX_TILE_SLOTS, kgen_elements_in(signature, bytes) / fold->range.size);
    kgen_cut(&fold->slots, kgen_max(fewest, slots), fold->by_rows ? 64 : 2 * signature->lanes);
    return kgen_plan_access(&fold->tiling, KGEN_CONTIGUOUS, fold->pads ? signature->lanes : 0);
}

static void plan_row_tiles(kgen_folding *fold)
{
    const int lanes = fold->kernel->signature.lanes, lead = fold->lead;
    const kgen_axis *columns = kgen_last_axis(&fold->slots);
    const int64_t length = fold->range.size;
    const bool range_is_inner = kgen_distance(kgen_last_axis(&fold->range), lead) <= kgen_distance(columns, lead);
    fold->by_rows = range_is_inner ? length >= 2 * lanes || (length >= lanes && fold->slots.size < lanes)
                                   : length >= LONG_COLUMN || (columns->extent < lanes && length >= 4 * lanes);
    fold->pads = !fold->by_rows;
    fold->variant = fold->by_rows ? fold->kernel->rows : fold->kernel->columns;
    fold->tiling.rows = fold->by_rows ? &fold->slots : &fold->range;
    fold->tiling.along = fold->by_rows ? &fold->range : &fold->slots;
    fold->tiling.apart = fold->kernel->per_slot;
    kgen_cut(&fold->range, length, INT64_MAX);
    if (fold->by_rows) {
        const int64_t fewest = range_is_inner ? 1 : kgen_min(columns->extent, 4);
        if (cut_row_tiles(fold, ROWS_TILE_BYTES, fewest) || fold->slots.pieces < FEW_TILES)
            cut_row_tiles(fold, SMALL_ROWS_TILE_BYTES, fewest);
    } else if (cut_row_tiles(fold, COLUMNS_TILE_BYTES, 4 * lanes)) {
        cut_row_tiles(fold, STAGED_TILE_BYTES, 4 * lanes);
    }
}

kgen_status kgen_rows(kgen_folding *fold, kgen_workspace *workspace)
{
    const kgen_fold_kernel *kernel = fold->kernel;
    const int lanes = kernel->signature.lanes;
    row_call call = {.fold = fold};
    if (fold->range.size == 0)
        return KGEN_BAD_SHAPE;
    plan_row_tiles(fold);
    const kgen_status lack = kgen_fold_lacks(fold);
    if (lack != KGEN_OK)
        return lack;

    const int64_t kept_row = kgen_round_up(fold->tiling.pitch * kernel->kept_size, 64);
    call.kept_step = fold->by_rows ? 0 : kept_row;
    call.kept_bytes = fold->by_rows ? kept_row : kept_row * fold->range.size;
    call.slot_bytes = kgen_round_up((fold->slots.largest + lanes) * 8, 64);
    const int buffers = 1 + __builtin_popcount(kernel->per_slot);
    call.own = kgen_plan_scratch(&fold->tiling, buffers * call.slot_bytes + kernel->kept * call.kept_bytes);
    const int threads = kgen_plan_threads(&fold->tiling, fold->slots.pieces, workspace);
    call.scratch = kgen_take_scratch(&fold->tiling, threads, 0, workspace);
    if (!call.scratch)
        return kgen_no_scratch(workspace);
    kgen_parallel_for(fold->slots.pieces, threads, run_row_tile, &call);
    kgen_free_scratch(call.scratch, workspace);
    return KGEN_OK;
}
