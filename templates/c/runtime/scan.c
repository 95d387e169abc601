// Runs a scan kernel.
//
// Threads share a long B by taking its tiles in turn. Each folds its tile, which brings it into the
// cache, passes the running state on, and only then scans it. Memory is read once.
#include <string.h>

#include "fold.h"
#include "pool.h"

typedef struct {
    kgen_folding *fold;
    char *scratch;
    int64_t own_states;  // where two sets of them start in a worker's scratch

    // For a shared B: the next tile to take, and how far each piece of slots has got, with what states.
    _Alignas(64) _Atomic int64_t next;
    _Atomic int64_t folded[FEW_SCANNED_PIECES];
    char *running;
} scan_call;

static void fetch(const kgen_folding *fold, char *scratch, const kgen_piece *slots, int64_t turn, kgen_piece *range,
                  kgen_tile *tile)
{
    kgen_find_piece(&fold->range, fold->kernel->reverse ? fold->range.pieces - 1 - turn : turn, range);
    kgen_fetch_fold(fold, scratch, slots, range, tile);
    tile->fresh = true;
}

static void scan(const kgen_folding *fold, char *scratch, const kgen_piece *slots, const kgen_piece *range,
                 const kgen_tile *tile, char *states)
{
    fold->variant.scan(tile, states);
    kgen_commit(&fold->tiling, scratch, fold->by_rows ? slots : range, fold->by_rows ? range : slots);
}

static void scan_whole_range(void *context, int64_t task, int worker)
{
    const scan_call *call = context;
    const kgen_folding *fold = call->fold;
    char *scratch = call->scratch + worker * fold->tiling.scratch_bytes, *states = scratch + call->own_states;
    kgen_piece slots, range;
    kgen_tile tile;
    kgen_find_piece(&fold->slots, task, &slots);
    fold->kernel->start(states, fold->vectors);
    for (int64_t turn = 0; turn < fold->range.pieces; turn++) {
        fetch(fold, scratch, &slots, turn, &range, &tile);
        scan(fold, scratch, &slots, &range, &tile, states);
    }
}

// Tiles are taken in order, so the one that this waits for is always being worked on.
static void scan_next_tile(void *context, int64_t task, int worker)
{
    scan_call *call = context;
    const kgen_folding *fold = call->fold;
    task = call->next++;
    const int64_t piece = task % fold->slots.pieces, turn = task / fold->slots.pieces;
    char *scratch = call->scratch + worker * fold->tiling.scratch_bytes;
    char *states = scratch + call->own_states, *totals = states + fold->state_bytes;
    char *running = call->running + piece * fold->state_bytes;
    kgen_piece slots, range;
    kgen_tile tile;
    kgen_find_piece(&fold->slots, piece, &slots);
    fetch(fold, scratch, &slots, turn, &range, &tile);
    fold->kernel->start(totals, fold->vectors);
    fold->variant.fold(&tile, totals);

    kgen_wait_for(&call->folded[piece], turn);
    memcpy(states, running, fold->state_bytes);
    fold->kernel->merge(running, totals, fold->vectors);
    call->folded[piece] = turn + 1;
    scan(fold, scratch, &slots, &range, &tile, states);
}

kgen_status kgen_scan(kgen_folding *fold, kgen_workspace *workspace)
{
    const kgen_fold_kernel *kernel = fold->kernel;
    scan_call call = {.fold = fold};
    if (fold->range.size == 0)
        return KGEN_OK;
    kgen_plan_fold(fold);
    const kgen_status lack = kgen_fold_lacks(fold);
    if (lack != KGEN_OK)
        return lack;

    const bool shares = kgen_needs_split(fold, FEW_SCANNED_PIECES);
    call.own_states = kgen_plan_scratch(&fold->tiling, (1 + shares) * fold->state_bytes);
    const int64_t tasks = fold->slots.pieces * (shares ? fold->range.pieces : 1);
    const int threads = kgen_plan_threads(&fold->tiling, tasks, workspace);
    const int64_t shared_bytes = shares ? fold->slots.pieces * fold->state_bytes : 0;
    call.scratch = kgen_take_scratch(&fold->tiling, threads, shared_bytes, workspace);
    if (!call.scratch)
        return kgen_no_scratch(workspace);
    if (shares) {
        call.running = call.scratch + threads * fold->tiling.scratch_bytes;
        atomic_init(&call.next, 0);
        for (int64_t piece = 0; piece < fold->slots.pieces; piece++) {
            atomic_init(&call.folded[piece], 0);
            kernel->start(call.running + piece * fold->state_bytes, fold->vectors);
        }
    }
    kgen_parallel_for(tasks, threads, shares ? scan_next_tile : scan_whole_range, &call);
    kgen_free_scratch(call.scratch, workspace);
    return KGEN_OK;
}
