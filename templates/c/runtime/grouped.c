// Runs a grouped kernel. Each task has a table of its own, with a state for each group and each of its slots. Where
// the slots make too few tasks, a reduction's labels are cut into chunks, whose tables are merged in order. How many
// there are depends on the layout alone.
#include <string.h>

#include "labels.h"
#include "pool.h"
#include "tiles.h"

enum {
    NUMBER_BYTES = 512,    // of a vector, before it is converted
    MOST_GROUP_BITS = 36,  // so that no table's size overflows
};

typedef struct {
    const kgen_grouped_kernel *kernel;
    kgen_group_variant variant;
    kgen_labels labels;
    kgen_group slots, range, groups;
    kgen_tiling reading, writing;  // of the elements, and of a reduction's results
    bool has_no_slots, has_one_slot, shares_tables;
    int64_t chunks, table_bytes, counts_bytes;
    int64_t own_labels, own_results, own_table;  // where these start in a worker's scratch
    char *scratch, *numbers, *counts, *tables;
    _Atomic bool has_bad_label;
    kgen_axis storage[KGEN_MAX_AXES + 2];
} grouping;

static int64_t *counts_of(const grouping *g, int64_t k) { return (int64_t *)(g->counts + k * g->counts_bytes) + 1; }
static char *scratch_of(const grouping *g, int worker) { return g->scratch + worker * g->reading.scratch_bytes; }

static void share_out(grouping *g, int64_t tasks, int threads, kgen_task_fn *run)
{
    kgen_parallel_for(tasks, (int)kgen_max(1, kgen_min(threads, tasks)), run, g);
}

// How many vectors of a table come before a group.
static int64_t vectors_before(const grouping *g, const kgen_piece *slots, int64_t group)
{
    const int lanes = g->kernel->signature.lanes;
    return g->has_one_slot ? 1 + kgen_ceil_div(group, lanes) : (1 + group) * kgen_ceil_div(slots->size, lanes);
}

// Fills in a tile of some slots, and of some labels or groups.
static void fetch_groups(const grouping *g, const kgen_tiling *tiling, char *scratch, const kgen_piece *slots,
                         const kgen_piece *part, kgen_group_tile *tile)
{
    kgen_fetch(tiling, scratch, g->has_one_slot ? slots : part, g->has_one_slot ? part : slots, tile->run);
    for (int k = 0; k < g->kernel->signature.inputs; k++)
        if (tiling->apart >> k & 1)
            tile->run[k] = (kgen_run){g->numbers + k * NUMBER_BYTES, 0, 0};
    tile->slots = kgen_max(slots->size, g->kernel->signature.lanes);
    tile->length = part->size;
    tile->first = part->first;
    tile->groups = g->labels.groups;
    tile->counts = counts_of(g, 0);
}

static void commit_groups(const grouping *g, const kgen_tiling *tiling, char *scratch, const kgen_piece *slots,
                          const kgen_piece *part)
{
    kgen_commit(tiling, scratch, g->has_one_slot ? slots : part, g->has_one_slot ? part : slots);
}

// The tables of the later chunks follow the first.
static void write_groups(const grouping *g, char *scratch, const kgen_piece *slots, int64_t piece, char *table)
{
    kgen_piece groups;
    kgen_group_tile tile;
    kgen_find_piece(&g->groups, piece, &groups);
    const int64_t first = vectors_before(g, slots, groups.first);
    const int64_t end = vectors_before(g, slots, groups.first + groups.size);
    char *states = table + first * g->kernel->state_bytes;
    for (int64_t chunk = 1; chunk < g->chunks; chunk++)
        g->kernel->merge(states, states + chunk * g->table_bytes, end - first);
    fetch_groups(g, &g->writing, scratch + g->own_results, slots, &groups, &tile);
    g->variant.finish(&tile, table);
    commit_groups(g, &g->writing, scratch + g->own_results, slots, &groups);
}

static void fold_labels(void *context, int64_t task, int worker)
{
    grouping *g = context;
    char *scratch = scratch_of(g, worker);
    char *table = g->shares_tables ? g->tables + task * g->table_bytes : scratch + g->own_table;
    const int64_t chunk = task % g->chunks, pieces = g->range.size ? g->range.pieces : 0;
    kgen_piece slots, range;
    kgen_group_tile tile;
    kgen_find_piece(&g->slots, task / g->chunks, &slots);
    g->kernel->start(table, vectors_before(g, &slots, g->labels.groups));
    for (int64_t piece = pieces * chunk / g->chunks; piece < pieces * (chunk + 1) / g->chunks; piece++) {
        kgen_find_piece(&g->range, piece, &range);
        fetch_groups(g, &g->reading, scratch, &slots, &range, &tile);
        tile.first = g->kernel->reverse ? g->range.size - 1 - range.first : range.first;
        tile.labels = kgen_read_labels(&g->labels, range.first, range.size, (int64_t *)(scratch + g->own_labels));
        if (!g->variant.fold(&tile, table)) {
            g->has_bad_label = true;
            return;
        }
        commit_groups(g, &g->reading, scratch, &slots, &range);
    }
    for (int64_t piece = 0; !g->shares_tables && piece < g->groups.pieces; piece++)
        write_groups(g, scratch, &slots, piece, table);
}

static void write_piece(void *context, int64_t task, int worker)
{
    const grouping *g = context;
    const int64_t number = task / g->groups.pieces;
    kgen_piece slots;
    kgen_find_piece(&g->slots, number, &slots);
    char *table = g->tables + number * g->chunks * g->table_bytes;
    write_groups(g, scratch_of(g, worker), &slots, task % g->groups.pieces, table);
}

static int64_t chunks_of(const grouping *g, int64_t slots, int64_t most)
{
    const int64_t density = g->range.size / (g->labels.groups + 1);
    const int64_t affordable = kgen_max(kgen_min(FEW_CHUNKS, density / DENSE_LABELS), density / VERY_DENSE_LABELS);
    const int64_t chunks = kgen_min(kgen_min(most, affordable), g->range.size * slots / LEAST_CHUNK);
    return INT64_C(1) << (63 - __builtin_clzll(kgen_max(1, chunks)));
}

static int64_t counted_chunks(const grouping *g) { return chunks_of(g, 1, PLENTY_OF_TABLES); }

static void count_chunk(void *context, int64_t chunk, int worker)
{
    grouping *g = context;
    const int64_t n = g->range.size, chunks = counted_chunks(g);
    const int64_t end = chunk + 1 < chunks ? n / chunks * (chunk + 1) : n;
    int64_t *buffer = (int64_t *)(scratch_of(g, worker) + g->own_labels);
    memset(counts_of(g, chunk) - 1, 0, g->counts_bytes);
    if (!kgen_count_labels(&g->labels, n / chunks * chunk, end, counts_of(g, chunk), buffer))
        g->has_bad_label = true;
}

static kgen_status count_groups(grouping *g, int threads, bool refuses_empty)
{
    const int64_t chunks = counted_chunks(g);
    int64_t *counts = counts_of(g, 0);
    share_out(g, chunks, threads, count_chunk);
    for (int64_t chunk = 1; chunk < chunks; chunk++)
        kgen_add_counts(counts, counts_of(g, chunk), g->labels.groups);
    counts[-1] = 0;
    if (g->has_bad_label)
        return KGEN_BAD_INDEX;
    return refuses_empty && kgen_has_empty_group(counts, g->labels.groups) ? KGEN_BAD_SHAPE : KGEN_OK;
}

static bool is_number(const kgen_array *array)
{
    bool is_one = true;
    for (int d = 0; d < array->ndim; d++)
        is_one &= array->shape[d] == 1 || (array->shape[d] && !array->strides[d]);
    return is_one;
}

// Each of those is staged once, as a vector.
static void stage_numbers(const grouping *g, const kgen_array *arrays)
{
    const kgen_signature *signature = &g->kernel->signature;
    const kgen_box box = {1, {{signature->lanes, 0, 1}}};
    char *spare = g->numbers + (signature->inputs - 1) * NUMBER_BYTES;
    memset(g->numbers, 0, signature->inputs * NUMBER_BYTES);
    for (int k = 0; k < signature->inputs - 1; k++)
        if (is_number(&arrays[k]))
            kgen_pack(g->numbers + k * NUMBER_BYTES, arrays[k].data, &box, arrays[k].format, signature->itemsize[k],
                      spare);
}

static void plan_group_access(const grouping *g, kgen_tiling *tiling, const kgen_group *part, int64_t width)
{
    tiling->rows = g->has_one_slot ? &g->slots : part;
    tiling->along = g->has_one_slot ? part : &g->slots;
    kgen_plan_access(tiling, g->has_one_slot ? KGEN_CONTIGUOUS : KGEN_OR_SPLAT, width);
}

static void plan_grouping(grouping *g, const kgen_array *arrays, int lead)
{
    const kgen_signature *signature = &g->kernel->signature;
    const int lanes = signature->lanes, inputs = signature->inputs;
    const kgen_axis *columns = kgen_last_axis(&g->slots);
    const bool transposes = kgen_distance(g->range.axis, lead) <= kgen_distance(columns, lead);
    const int64_t width = transposes ? TRANSPOSED_TABLE
        : kgen_min(WIDEST_TABLE, kgen_max(NARROWEST_TABLE, g->slots.size / 4));
    kgen_cut(&g->slots, kgen_max(lanes, width), NARROWEST_TABLE);
    const int64_t padded = g->has_one_slot ? 1 : kgen_max(lanes, g->slots.largest);
    const int64_t rows = kgen_elements_in(signature, GROUPED_TILE_BYTES) / padded;
    const int64_t height = kgen_max(4, kgen_min(KGEN_MOST_LABELS / 2, rows));
    kgen_cut(&g->range, height, 0);
    kgen_cut(&g->groups, height, 0);
    g->groups.pieces *= g->variant.finish && g->groups.size;
    const int64_t most_chunks = kgen_min(g->range.pieces, PLENTY_OF_TABLES / g->slots.pieces);
    g->chunks = g->kernel->merge ? chunks_of(g, g->slots.size, most_chunks) : 1;
    g->shares_tables = g->variant.finish && g->slots.pieces < PLENTY_OF_TABLES;
    const int64_t vectors = vectors_before(g, &(kgen_piece){.size = g->slots.largest}, g->groups.size);
    g->table_bytes = kgen_round_up(vectors * g->kernel->state_bytes, 64);

    g->writing = g->reading;
    g->writing.apart = UINT32_MAX >> (32 - inputs);
    g->reading.apart = UINT32_C(1) << (inputs - 1);
    for (int k = 0; k < inputs; k++)
        g->reading.apart |= (uint32_t)is_number(&arrays[k]) << k;
    g->reading.operands = g->variant.finish ? inputs : g->reading.operands;
    plan_group_access(g, &g->reading, &g->range, lanes);
    // With one slot, `finish` writes whole vectors of groups.
    plan_group_access(g, &g->writing, &g->groups, g->has_one_slot ? g->groups.largest + lanes : lanes);
    kgen_plan_scratch(&g->writing, 0);
    const int64_t labels_bytes = 2 * KGEN_MOST_LABELS * 8, own_bytes = g->shares_tables ? 0 : g->table_bytes;
    g->own_labels = kgen_plan_scratch(&g->reading, labels_bytes + g->writing.scratch_bytes + own_bytes);
    g->own_results = g->own_labels + labels_bytes;
    g->own_table = g->own_results + g->writing.scratch_bytes;
}

// A reduction meets all labels before it writes, so it counts them only if it has to.
static kgen_status run_grouping(grouping *g, const kgen_array *arrays, bool refuses_empty, kgen_workspace *workspace)
{
    const kgen_signature *signature = &g->kernel->signature;
    const bool counts = g->kernel->needs_counts || refuses_empty || !g->variant.finish || g->has_no_slots;
    const int64_t tasks = g->has_no_slots ? 0 : g->slots.pieces * g->chunks, groups = g->labels.groups;
    const int64_t writes = g->shares_tables && tasks ? g->slots.pieces * g->groups.pieces : 0;
    const double vectors = (double)(g->range.size + groups) * (double)kgen_ceil_div(g->slots.size, signature->lanes);
    const int64_t most_tasks = kgen_max(1, kgen_max(tasks, writes));
    const double work = (signature->cost + 8) * vectors;
    const int threads = (kgen_only_asks(workspace) ? kgen_most_threads : kgen_threads_for)(most_tasks, work);
    g->counts_bytes = kgen_round_up((1 + counts * groups + signature->lanes) * 8, 64);
    const int64_t numbers_bytes = signature->inputs * NUMBER_BYTES;
    const int64_t all_counts = g->counts_bytes * (counts ? counted_chunks(g) : 1);
    const int64_t shared_bytes = numbers_bytes + all_counts + g->shares_tables * tasks * g->table_bytes;
    g->scratch = kgen_take_scratch(&g->reading, threads, shared_bytes, workspace);
    if (!g->scratch)
        return kgen_no_scratch(workspace);
    g->numbers = scratch_of(g, threads);
    g->counts = g->numbers + numbers_bytes;
    g->tables = g->counts + all_counts;

    stage_numbers(g, arrays);
    const kgen_status status = counts ? count_groups(g, threads, refuses_empty) : KGEN_OK;
    if (status == KGEN_OK)
        share_out(g, tasks, threads, fold_labels);
    if (status == KGEN_OK && !g->has_bad_label)
        share_out(g, writes, threads, write_piece);
    kgen_free_scratch(g->scratch, workspace);
    return g->has_bad_label ? KGEN_BAD_INDEX : status;
}

kgen_status kgen_grouped(const kgen_grouped_kernel *kernel, const kgen_array *arrays, int axis, int64_t groups,
                         bool refuses_empty, kgen_workspace *workspace)
{
    const kgen_signature *signature = &kernel->signature;
    if (!kgen_only_asks(workspace) && kgen_overlaps(signature, arrays, false))
        return KGEN_OVERLAP;
    if (groups >> MOST_GROUP_BITS)
        return KGEN_NO_MEMORY;
    int64_t shape[KGEN_MAX_AXES];
    const int last = signature->inputs - 1, lead = kgen_lead_of(arrays, kgen_max(1, last));
    const int ndim = kgen_common_shape(arrays, signature->inputs, shape);
    const uint64_t along = UINT64_C(1) << axis;
    grouping g;
    g.kernel = kernel;
    g.has_bad_label = false;
    g.range = kgen_collect(g.storage, signature, arrays, ndim, shape, along, 0);
    g.slots = kgen_collect(g.storage + 2, signature, arrays, ndim, shape, ~along, 0);
    shape[axis] = groups;
    g.groups = kgen_collect(g.storage + 1, signature, arrays, ndim, shape, along, 0);
    g.has_one_slot = g.slots.size <= 1;
    g.variant = g.has_one_slot ? kernel->elements : kernel->rows;
    kgen_start_tiling(&g.reading, signature, arrays);
    if ((g.has_no_slots = !g.slots.size))  // then only the labels are checked
        g.slots = kgen_collect(g.storage + 2, signature, arrays, ndim, shape, 0, 0);
    kgen_follow(&g.slots, lead, g.reading.data);
    kgen_merge(&g.slots);
    if (kernel->reverse)
        kgen_turn(g.range.axis, g.reading.operands, g.reading.data);
    g.labels = (kgen_labels){g.reading.data[last], g.range.axis->stride[last], groups, arrays[last].format};
    plan_grouping(&g, arrays, lead);
    if (!g.has_one_slot
        && (kgen_lacks_transposer(&g.reading) || (g.variant.finish && kgen_lacks_transposer(&g.writing))))
        return KGEN_NO_TRANSPOSER;
    return run_grouping(&g, arrays, refuses_empty, workspace);
}
