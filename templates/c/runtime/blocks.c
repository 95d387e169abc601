// Runs a reduction or a scan whose (B, C) blocks are too small for a tile each. The kernel loops over
// them itself, and keeps their states in registers.
#include <string.h>

#include "fold.h"
#include "pool.h"

typedef struct {
    kgen_folding *fold;
    kgen_blocks_fn *run;
    char *scratch;
    int64_t spilling;      // how many blocks at a tile's end would overrun it
    int64_t buffer_bytes;  // for each operand of those, and for a reduction's results
} blocks_call;

static int tiled_operands(const kgen_fold_kernel *kernel)
{
    return kernel->signature.inputs + (kernel->finish ? 0 : kernel->signature.outputs);
}

static bool is_unrolled(const kgen_fold_kernel *kernel) { return kernel->B && kernel->B <= LONGEST_UNROLLED; }

// Rows are blocks of one column. Its kernel transposes those, and overruns none.
static bool turns_rows(const kgen_folding *fold, int64_t columns) { return columns == 1 && is_unrolled(fold->kernel); }

// A reduction ends each periodic block with a fold of its lanes, which a small one doesn't repay.
static bool is_periodic(const kgen_folding *fold)
{
    const kgen_fold_kernel *kernel = fold->kernel;
    const int64_t columns = kgen_last_axis(&fold->slots)->extent, lanes = kernel->signature.lanes;
    const int64_t vectors = !kernel->finish ? 1 : kgen_is_memory_bound(kernel) ? 2 : 8;
    const int64_t widest = (kernel->finish ? lanes : kgen_min(lanes, MOST_SHUFFLED_LANES)) / 2;
    const bool is_large = columns * fold->range.size > vectors * lanes || fold->range.size >= LONG_RANGE;
    return kernel->periodic_blocks && columns <= widest && is_large && !turns_rows(fold, columns);
}

static bool suits_blocks(const kgen_folding *fold)
{
    const kgen_fold_kernel *kernel = fold->kernel;
    const kgen_axis *columns = kgen_last_axis(&fold->slots), *range = fold->range.axis;
    const int64_t size = columns->extent * range->extent, lanes = kernel->signature.lanes;
    const bool is_narrow = columns->extent < lanes;
    const bool are_many = fold->slots.ndim == 2;
    const bool fills_alone = size >= SMALLEST_NARROW_BLOCK && kgen_fills_enough_lanes(fold);
    const bool fills_with_a_group = range->extent <= SHORT_BLOCK / (kernel->signature.cost > 3 ? 1 : 2)
        && lanes <= MOST_GROUPED * columns->extent;
    const bool shares_vectors = fills_with_a_group || kgen_is_tiny_block(range->extent, columns->extent, (int)lanes);
    bool suits = kernel->blocks && fold->slots.ndim <= 2 && fold->range.ndim == 1 && size > 0;
    if (!is_narrow)
        suits &= range->extent <= SHORT_BLOCK || is_unrolled(kernel) || (are_many && size <= LARGEST_BLOCK);
    else if (is_periodic(fold) || turns_rows(fold, columns->extent))
        suits &= are_many && size <= LARGEST_BLOCK;
    else if (kernel->finish)
        suits &= are_many && (shares_vectors || (fills_alone && size <= LARGEST_BLOCK));
    else
        suits &= are_many && (size <= lanes || (size <= LARGEST_NARROW_SCAN && !kernel->reverse));
    for (int k = 0; suits && k < tiled_operands(kernel); k++) {
        const int itemsize = kernel->signature.itemsize[k];
        suits = kgen_is_plain(fold->tiling.arrays[k].format) && columns->stride[k] == itemsize;
        if (is_narrow)
            suits &= range->stride[k] == columns->extent * itemsize && columns[-1].stride[k] == size * itemsize;
    }
    return suits;
}

static bool has_short_rows(const kgen_folding *fold)
{
    const int lanes = fold->kernel->signature.lanes;
    if (turns_rows(fold, 1))
        return true;
    if (fold->kernel->finish)
        return kgen_is_tiny_block(fold->range.size, 1, lanes);
    if (lanes > MOST_SHUFFLED_LANES)
        return fold->range.size <= MOST_SHUFFLED_LANES;
    return fold->range.size <= (fold->kernel->periodic_blocks ? LONGEST_PERIODIC_ROW : 1) * lanes;
}

bool kgen_take_as_blocks(kgen_folding *fold)
{
    const kgen_signature *signature = &fold->kernel->signature;
    if (suits_blocks(fold))
        return true;
    if (!fold->kernel->blocks || fold->slots.ndim > 1 || fold->range.ndim > 1 || !has_short_rows(fold))
        return false;

    // Short rows are blocks of one column.
    kgen_axis *storage = fold->storage;
    storage[2] = *fold->range.axis;
    fold->range.axis = &storage[2];
    storage[1].extent = 1;
    for (int k = 0; k < fold->tiling.operands; k++)
        storage[1].stride[k] = signature->itemsize[k];
    fold->slots.ndim = 2;
    if (suits_blocks(fold))
        return true;
    fold->slots.ndim = 1;
    return false;
}

// Narrow blocks are dense, so the last ones of a tile go through buffers in one piece.
static void run_spilling(const blocks_call *call, char *scratch, kgen_tile *tile, int64_t count, const int64_t *steps)
{
    const kgen_fold_kernel *kernel = call->fold->kernel;
    char *place[KGEN_MAX_OPERANDS];
    for (int k = 0; k < tiled_operands(kernel); k++) {
        place[k] = tile->run[k].data;
        tile->run[k].data = scratch + k * call->buffer_bytes;
        if (k < kernel->signature.inputs)
            memcpy(tile->run[k].data, place[k], count * steps[k]);
    }
    call->run(tile, count, steps);
    for (int k = kernel->signature.inputs; k < tiled_operands(kernel); k++)
        memcpy(place[k], tile->run[k].data, count * steps[k]);
}

// A reduction's results spill up to two vectors into the next ones, so all but a tile's last few can go
// straight to dense outputs. Returns how many blocks that was, with the tile's inputs moved past them.
static int64_t run_direct(const blocks_call *call, const kgen_piece *piece, kgen_tile *tile, int64_t count,
                          const int64_t *steps)
{
    const kgen_folding *fold = call->fold;
    const kgen_signature *signature = &fold->kernel->signature;
    const int64_t direct = count - kgen_ceil_div(2 * signature->lanes, tile->slots);
    if (!fold->kernel->finish || direct <= 0)
        return 0;
    kgen_tile in_place = *tile;
    for (int k = signature->inputs; k < fold->tiling.operands; k++) {
        if (kgen_even_stride(&fold->slots, k) != signature->itemsize[k]
            || !kgen_is_plain(fold->tiling.arrays[k].format))
            return 0;
        in_place.run[k].data = fold->tiling.data[k] + piece->offset[k];
    }
    call->run(&in_place, direct, steps);
    for (int k = 0; k < signature->inputs; k++)
        tile->run[k].data += direct * steps[k];
    return direct;
}

static void run_blocks(void *context, int64_t task, int worker)
{
    const blocks_call *call = context;
    const kgen_folding *fold = call->fold;
    const kgen_group *slots = &fold->slots;
    const kgen_signature *signature = &fold->kernel->signature;
    const int operands = fold->tiling.operands, tiled = tiled_operands(fold->kernel);
    char *scratch = call->scratch + worker * fold->tiling.scratch_bytes;
    kgen_piece piece;
    kgen_find_piece(slots, task, &piece);
    const int64_t count = slots->cut < slots->ndim - 1 ? piece.extent : 1;
    const int64_t spilling = kgen_min(count, call->spilling);

    kgen_tile tile;
    int64_t steps[KGEN_MAX_OPERANDS];
    tile.slots = piece.size / count;
    tile.length = tile.count = fold->range.size;
    tile.index = 0;
    tile.fresh = true;
    tile.outgrows_cache = fold->outgrows_cache;
    for (int k = 0; k < operands; k++) {
        char *data = k < tiled ? fold->tiling.data[k] + piece.offset[k] : scratch + k * call->buffer_bytes;
        tile.run[k] = (kgen_run){data, signature->itemsize[k], fold->range.axis->stride[k]};
        steps[k] = k < tiled ? slots->axis->stride[k] : tile.slots * signature->itemsize[k];
    }
    const int64_t direct = run_direct(call, &piece, &tile, count, steps), buffered = count - direct - spilling;
    call->run(&tile, buffered, steps);
    if (spilling) {
        for (int k = 0; k < operands; k++)
            tile.run[k].data += buffered * steps[k];
        run_spilling(call, scratch, &tile, spilling, steps);
    }
    for (int k = tiled; k < operands; k++) {
        char *buffer = scratch + k * call->buffer_bytes;
        if (direct)
            memcpy(fold->tiling.data[k] + piece.offset[k] + direct * steps[k], buffer, (count - direct) * steps[k]);
        else
            kgen_move_slots(fold, &piece, k, buffer, scratch + operands * call->buffer_bytes);
    }
}

kgen_status kgen_blocks(kgen_folding *fold, kgen_workspace *workspace)
{
    const kgen_signature *signature = &fold->kernel->signature;
    const int64_t columns = kgen_last_axis(&fold->slots)->extent, length = fold->range.size, lanes = signature->lanes;
    const int64_t slots = kgen_min(MOST_BLOCK_SLOTS, kgen_elements_in(signature, BLOCKS_TILE_BYTES) / length);
    kgen_cut(&fold->slots, kgen_max(slots, columns < lanes ? 4 * columns : kgen_min(columns, 4 * lanes)), INT64_MAX);
    fold->tiling.rows = &fold->range;
    fold->tiling.along = &fold->slots;
    fold->tiling.stages = false;
    for (int k = 0; k < fold->tiling.operands; k++)
        fold->tiling.access[k] = (kgen_access){.step = signature->itemsize[k]};

    blocks_call call = {.fold = fold, .run = fold->kernel->blocks};
    if (is_periodic(fold))
        call.run = fold->kernel->periodic_blocks;
    else if (columns < lanes && !turns_rows(fold, columns))
        call.spilling = kgen_ceil_div(lanes, columns * length);
    if (!KGEN_IS_BUILT(*call.run))
        return KGEN_NOT_BUILT;
    const int64_t buffered = kgen_max(call.spilling * columns * length, fold->kernel->finish ? fold->slots.largest : 0);
    call.buffer_bytes = kgen_round_up((buffered + 2 * lanes) * 8, 64);
    kgen_plan_scratch(&fold->tiling, (fold->tiling.operands + 1) * call.buffer_bytes);
    const int threads = kgen_plan_threads(&fold->tiling, fold->slots.pieces, workspace);
    call.scratch = kgen_take_scratch(&fold->tiling, threads, 0, workspace);
    if (!call.scratch)
        return kgen_no_scratch(workspace);
    kgen_parallel_for(fold->slots.pieces, threads, run_blocks, &call);
    kgen_free_scratch(call.scratch, workspace);
    return KGEN_OK;
}
