// Runs a rolling kernel. Vectors go across slots. Where those are few, segments of the axis count as more slots,
// each led in by the window before it. How it is cut depends on the layout alone.
#include "pool.h"
#include "tiles.h"

// Some segments of the axis.
typedef struct {
    const kgen_rolling_kernel *kernel;
    kgen_tiling tiling;
    kgen_group slots, range;
    int64_t window, lead_in;
    int64_t origin, spacing;  // the `index` at which the first segment starts, and how much later each other does
    int64_t segments, inner_slots;  // those that lie within one segment
    int64_t origins, ring;  // where these start in a worker's scratch
    bool keeps, spreads;
    int threads;
    char *scratch;
    kgen_axis storage[KGEN_MAX_AXES + 2];
} stretch;

static void slide_rows(const stretch *s, char *scratch, const kgen_piece *slots, int64_t first, int64_t end)
{
    kgen_window_tile tile;
    tile.slots = kgen_max(slots->size, s->kernel->signature.lanes);
    tile.window = s->window;
    tile.origins = (const int64_t *)(scratch + s->origins);
    tile.writes = first >= s->lead_in;
    tile.keeps = s->keeps;
    tile.spread = s->spreads;
    for (kgen_piece rows = {.first = first}; rows.first < end; rows.first += rows.size) {
        tile.before = rows.first;
        tile.length = rows.size = rows.extent = kgen_min(s->range.step, end - rows.first);
        for (int k = 0; k < s->tiling.operands; k++)
            rows.offset[k] = rows.first * s->range.axis->stride[k];
        kgen_fetch(&s->tiling, scratch, &rows, slots, tile.run);
        s->kernel->slide(&tile, scratch + s->ring);
        if (tile.writes)
            kgen_commit(&s->tiling, scratch, &rows, slots);
    }
}

static void slide_slots(void *context, int64_t task, int worker)
{
    const stretch *s = context;
    char *scratch = s->scratch + worker * s->tiling.scratch_bytes;
    int64_t *origins = (int64_t *)(scratch + s->origins);
    kgen_piece slots;
    kgen_find_piece(&s->slots, task, &slots);
    for (int64_t k = 0; k < kgen_max(slots.size, s->kernel->signature.lanes); k++)
        origins[k] = s->origin + (s->spacing ? (slots.first + k) / s->inner_slots % s->segments * s->spacing : 0);
    slide_rows(s, scratch, &slots, 0, s->lead_in);
    slide_rows(s, scratch, &slots, s->lead_in, s->range.size);
}

// Whether the lanes of a vector of slots lie apart in memory.
static bool spreads(const stretch *s, int lead)
{
    const kgen_axis *columns = kgen_last_axis(&s->slots);
    return columns->extent < s->kernel->signature.lanes
        || kgen_distance(columns, lead) > kgen_distance(s->range.axis, lead);
}

// Of the pieces of slots.
static int64_t width_of(const stretch *s)
{
    const int lanes = s->kernel->signature.lanes;
    const int64_t fitting = RING_BYTES / s->window / s->kernel->entry_bytes * lanes;
    const int64_t lines = kgen_elements_in(&s->kernel->signature, 256);
    if (s->spreads)  // each lane is then a stream for the prefetcher
        return 2 * fitting > lanes ? 2 * lanes : lanes;
    return kgen_max(lanes, kgen_min(WIDEST_RING, kgen_max(lines, fitting)));
}

// Where there are too few slots to fill a vector, even segments that are mostly lead-in gain.
static int64_t segments_of(const stretch *s, int64_t width)
{
    const int64_t windows = s->range.size - s->window + 1, lanes = s->kernel->signature.lanes;
    const int64_t wanted = kgen_ceil_div(PLENTY_OF_RINGS * width, s->slots.size);
    const int64_t cheap = kgen_min(wanted, windows / WINDOWS_IN_A_SEGMENT / s->window);
    const int64_t filling = (windows > 4 * s->window ? 2 : windows > s->window) * lanes / s->slots.size;
    const int64_t segments = kgen_min(kgen_max(cheap, filling), windows / SHORTEST_SEGMENT);
    return kgen_max(1, segments >= lanes ? segments - segments % lanes : segments);
}

// Makes `s` that many segments of `whole`, which have `length` rows and start `spacing` apart from `first` on.
static void cut_stretch(stretch *s, const stretch *whole, int64_t first, int64_t length, int64_t segments,
                        int64_t spacing, int64_t width)
{
    const kgen_signature *signature = &whole->kernel->signature;
    const int way = whole->kernel->reverse ? -1 : 1;
    *s = *whole;
    s->range.axis = s->storage;
    s->slots.axis = s->storage + 2;
    s->range.size = s->range.axis->extent = length;
    s->origin += way * first;
    s->keeps = length > s->window || s->kernel->refolds;
    for (int k = 0; k < s->tiling.operands; k++)
        s->tiling.data[k] += first * s->range.axis->stride[k];
    if (segments > 1) {
        kgen_axis *axis = s->spreads ? s->slots.axis + s->slots.ndim - (s->slots.size == 1) : --s->slots.axis;
        for (int k = 0; k < s->tiling.operands; k++)
            axis->stride[k] = spacing * s->range.axis->stride[k];
        s->segments = axis->extent = segments;
        s->inner_slots = s->spreads ? 1 : s->slots.size;
        s->spacing = way * spacing;
        s->slots.ndim += s->slots.size > 1;
        s->slots.size *= segments;
    }

    kgen_cut(&s->slots, width, signature->lanes);
    const int64_t vectors = kgen_ceil_div(s->slots.largest, signature->lanes);
    s->tiling.rows = &s->range;
    s->tiling.along = &s->slots;
    kgen_cut(&s->range, length, 0);
    const bool stages = kgen_plan_access(&s->tiling, s->spreads ? KGEN_ANY_STEP : KGEN_OR_SPLAT, signature->lanes);
    const int64_t elements = kgen_elements_in(signature, stages ? STAGED_TILE_BYTES : ROLLING_TILE_BYTES);
    kgen_cut(&s->range, kgen_max(16, elements / (vectors * signature->lanes)), 0);
    const int64_t origins = kgen_round_up(vectors * signature->lanes * 8, 64);
    s->origins = kgen_plan_scratch(&s->tiling, origins + (3 + s->keeps * s->window) * vectors * s->kernel->entry_bytes);
    s->ring = s->origins + origins;
}

static kgen_status run_stretches(stretch *parts, int count, kgen_workspace *workspace)
{
    int64_t bytes = 0;
    for (stretch *s = parts; s < parts + count; s++) {
        if (kgen_lacks_transposer(&s->tiling))
            return KGEN_NO_TRANSPOSER;
        s->threads = kgen_plan_threads(&s->tiling, s->slots.pieces, workspace);
        bytes = kgen_max(bytes, s->threads * s->tiling.scratch_bytes);
    }
    char *scratch = kgen_take_scratch(&parts->tiling, 0, bytes, workspace);
    if (!scratch)
        return kgen_no_scratch(workspace);
    for (stretch *s = parts; s < parts + count; s++) {
        kgen_clear_scratch(&s->tiling, s->threads, s->scratch = scratch);
        kgen_parallel_for(s->slots.pieces, s->threads, slide_slots, s);
    }
    kgen_free_scratch(scratch, workspace);
    return KGEN_OK;
}

kgen_status kgen_rolling(const kgen_rolling_kernel *kernel, const kgen_array *arrays, int axis, int64_t window,
                         kgen_workspace *workspace)
{
    const kgen_signature *signature = &kernel->signature;
    if (!kgen_only_asks(workspace) && kgen_overlaps(signature, arrays, false))
        return KGEN_OVERLAP;
    int64_t shape[KGEN_MAX_AXES];
    const int ndim = kgen_common_shape(arrays, signature->inputs, shape);
    const int lead = kgen_lead_of(arrays, signature->inputs);
    const int64_t length = shape[axis], skipped = length - arrays[signature->inputs].shape[axis];
    stretch whole, parts[2];
    whole.kernel = kernel;
    whole.range = kgen_collect(whole.storage, signature, arrays, ndim, shape, UINT64_C(1) << axis, 0);
    whole.slots = kgen_collect(whole.storage + 2, signature, arrays, ndim, shape, ~(UINT64_C(1) << axis), 0);
    if (whole.slots.size == 0 || length == skipped)
        return KGEN_OK;
    whole.window = kgen_min(window, length);
    whole.lead_in = skipped;
    whole.origin = kernel->reverse ? length - 1 : 0;
    whole.spacing = 0;
    kgen_start_tiling(&whole.tiling, signature, arrays);
    kgen_follow(&whole.slots, lead, whole.tiling.data);
    kgen_merge(&whole.slots);
    if (kernel->reverse)
        kgen_turn(whole.range.axis, whole.tiling.operands, whole.tiling.data);
    for (int k = signature->inputs; k < whole.tiling.operands; k++)
        whole.tiling.data[k] -= skipped * whole.range.axis->stride[k];

    // The head has the windows that are short, and the few that are left over from the segments.
    whole.spreads = spreads(&whole, lead);
    const int64_t width = width_of(&whole), segments = segments_of(&whole, width), lead_in = whole.window - 1;
    const int64_t spacing = segments > 1 ? (length - lead_in) / segments : 0, head = length - segments * spacing;
    int count = 0;
    if (head > skipped)
        cut_stretch(&parts[count++], &whole, 0, head, 1, 0, width);
    if (segments > 1) {
        whole.lead_in = lead_in;
        cut_stretch(&parts[count++], &whole, head - lead_in, lead_in + spacing, segments, spacing, width);
    }
    return run_stretches(parts, count, workspace);
}
