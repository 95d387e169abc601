#include "tiles.h"

#include <stdlib.h>

#include "pool.h"

// What an input's buffer holds. A broadcast operand's next tile is often the same.
typedef struct {
    const char *source;
    int64_t rows, along;
} holding;

void kgen_start_tiling(kgen_tiling *tiling, const kgen_signature *signature, const kgen_array *arrays)
{
    tiling->signature = signature;
    tiling->arrays = arrays;
    tiling->apart = 0;
    tiling->operands = signature->inputs + signature->outputs;
    for (int k = 0; k < tiling->operands; k++)
        tiling->data[k] = arrays[k].data;
}

bool kgen_plan_access(kgen_tiling *tiling, kgen_steps steps, int64_t width)
{
    const kgen_group *along = tiling->along;
    const int64_t last_part = along->axis[along->cut].extent - (along->parts - 1) * along->step;
    const bool too_short = kgen_min(along->step, last_part) * along->inner < width;
    bool stages_rows = tiling->stages = false;
    for (int k = 0; k < tiling->operands; k++) {
        const int size = tiling->signature->itemsize[k];
        kgen_access *access = &tiling->access[k];
        access->step = along->size == 1 ? size : kgen_even_stride(along, k);
        access->row_step = kgen_even_stride(tiling->rows, k);
        const bool step_suits = access->step == size || (steps == KGEN_OR_SCALAR && access->step == 0)
                                || (steps == KGEN_ANY_STEP && access->step != KGEN_UNEVEN);
        access->staged = too_short || !step_suits || access->row_step == KGEN_UNEVEN
                         || !kgen_is_plain(tiling->arrays[k].format);
        access->limit = 0;
        access->staged &= !(tiling->apart >> k & 1);
        access->is_splat = steps == KGEN_OR_SPLAT && access->step == 0;
        tiling->stages |= access->staged;
        stages_rows |= access->staged && !access->is_splat;
    }
    // Rows that lie a power of two apart would crowd into the same cache sets.
    tiling->pitch = kgen_max(width, along->largest);
    if (tiling->pitch % 64 == 0 && tiling->rows->largest > 1)
        tiling->pitch += 16;
    return stages_rows;
}

bool kgen_plan_overruns(kgen_tiling *tiling, int64_t width)
{
    if (kgen_plan_access(tiling, KGEN_CONTIGUOUS, 0))
        return false;
    kgen_plan_access(tiling, KGEN_CONTIGUOUS, width);
    for (int k = 0; k < tiling->operands; k++) {
        const int size = tiling->signature->itemsize[k];
        tiling->access[k].limit = kgen_end_of(&tiling->arrays[k], size) - width * size;
    }
    return true;
}

bool kgen_lacks_transposer(const kgen_tiling *tiling)
{
    if (!tiling->stages || tiling->rows->size * tiling->along->size < FEW_ELEMENTS)
        return false;
    for (int k = 0; k < tiling->operands; k++) {
        const bool is_output = k >= tiling->signature->inputs;
        const int size = kgen_stored_size(tiling->arrays[k].format, tiling->signature->itemsize[k], is_output);
        const bool crosses = tiling->along->turned || kgen_distance(kgen_last_axis(tiling->along), k) != (uint64_t)size;
        if (tiling->access[k].staged && !tiling->access[k].is_splat && crosses && !kgen_has_transposer(size))
            return true;
    }
    return false;
}

int64_t kgen_plan_scratch(kgen_tiling *tiling, int64_t extra)
{
    int64_t bytes = 0;
    if (tiling->stages) {
        int64_t converted = 0;
        bytes = kgen_round_up(tiling->signature->inputs * sizeof(holding), 64);
        for (int k = 0; k < tiling->operands; k++) {
            const int size = tiling->signature->itemsize[k];
            kgen_access *access = &tiling->access[k];
            if (!access->staged)
                continue;
            const int64_t pitch = access->is_splat ? tiling->signature->lanes : tiling->pitch;
            const int64_t elements = tiling->rows->largest * pitch;
            access->step = access->is_splat ? 0 : size;
            access->buffer = bytes;
            bytes += kgen_round_up(elements * size, 64);
            converted = kgen_max(converted, tiling->arrays[k].format.convert ? elements : 0);
        }
        tiling->spare = bytes;
        bytes += kgen_round_up(converted * 8, 64);
    }
    tiling->scratch_bytes = bytes + kgen_round_up(extra, 64);
    return bytes;
}

// The call's rough count of instructions.
static double work_of(const kgen_tiling *tiling)
{
    const kgen_signature *signature = tiling->signature;
    double per_element = (double)(signature->cost + 2 * tiling->operands) / signature->lanes;
    for (int k = 0; k < tiling->operands; k++) {
        const kgen_access *access = &tiling->access[k];
        const bool is_strided = access->step != 0 && access->step != signature->itemsize[k];
        per_element += (access->staged && !access->is_splat) || is_strided;
    }
    return per_element * (double)tiling->rows->size * (double)tiling->along->size;
}

int kgen_plan_threads(const kgen_tiling *tiling, int64_t tasks, const kgen_workspace *workspace)
{
    return tasks <= 1 ? 1 : (kgen_only_asks(workspace) ? kgen_most_threads : kgen_threads_for)(tasks, work_of(tiling));
}

static char *room_for(size_t bytes, kgen_workspace *workspace)
{
    if (!workspace)
        return kgen_allocate(bytes);
    if (workspace->data && workspace->size >= bytes + 64)
        return (char *)workspace->data + -(uintptr_t)workspace->data % 64;
    if (!workspace->data)
        workspace->size = bytes + 64;
    return NULL;
}

kgen_status kgen_no_scratch(const kgen_workspace *workspace)
{
    return !workspace ? KGEN_NO_MEMORY : workspace->data ? KGEN_SMALL_WORKSPACE : KGEN_OK;
}

void kgen_free_scratch(char *scratch, const kgen_workspace *workspace)
{
    if (!workspace)
        free(scratch);
}

void kgen_clear_scratch(const kgen_tiling *tiling, int workers, char *scratch)
{
    for (int worker = 0; tiling->stages && worker < workers; worker++)
        for (int k = 0; k < tiling->signature->inputs; k++)
            ((holding *)(scratch + worker * tiling->scratch_bytes))[k] = (holding){NULL, 0, 0};
}

char *kgen_take_scratch(const kgen_tiling *tiling, int workers, int64_t shared_bytes, kgen_workspace *workspace)
{
    char *scratch = room_for(kgen_round_up(workers * tiling->scratch_bytes + shared_bytes + 1, 64), workspace);
    if (scratch)
        kgen_clear_scratch(tiling, workers, scratch);
    return scratch;
}

// Rows of a turned piece follow each other at once, so that one transposition fills them all.
static int64_t pitch_of(const kgen_tiling *tiling, const kgen_piece *along, int k)
{
    return tiling->access[k].is_splat ? tiling->signature->lanes : tiling->along->turned ? along->size : tiling->pitch;
}

static void describe(kgen_box *box, const kgen_tiling *tiling, const kgen_piece *rows, const kgen_piece *along, int k)
{
    box->ndim = 0;
    kgen_add_sides(box, tiling->rows, rows, k, pitch_of(tiling, along, k));
    if (tiling->access[k].is_splat)
        box->side[box->ndim++] = (kgen_side){tiling->signature->lanes, 0, 1};
    else
        kgen_add_sides(box, tiling->along, along, k, 1);
}

void kgen_fetch(const kgen_tiling *tiling, char *scratch, const kgen_piece *rows, const kgen_piece *along,
                kgen_run *run)
{
    for (int k = 0; k < tiling->operands; k++) {
        const kgen_access *access = &tiling->access[k];
        const int size = tiling->signature->itemsize[k];
        char *source = tiling->data[k] + rows->offset[k] + along->offset[k];
        const uintptr_t last_row = (uintptr_t)source + kgen_max(0, access->limit ? (rows->size - 1) * access->row_step : 0);
        const bool staged = access->staged && last_row > access->limit;
        run[k] = staged ? (kgen_run){scratch + access->buffer, access->step, pitch_of(tiling, along, k) * size}
                        : (kgen_run){source, access->step, access->row_step};
        if (!staged || k >= tiling->signature->inputs)
            continue;
        holding *held = (holding *)scratch + k;
        if (held->source == source && held->rows == rows->size && held->along == along->size)
            continue;
        *held = (holding){source, rows->size, along->size};
        kgen_box box;
        describe(&box, tiling, rows, along, k);
        kgen_pack(run[k].data, source, &box, tiling->arrays[k].format, size, scratch + tiling->spare);
    }
}

void kgen_commit(const kgen_tiling *tiling, char *scratch, const kgen_piece *rows, const kgen_piece *along)
{
    for (int k = tiling->signature->inputs; k < tiling->operands; k++) {
        if (!tiling->access[k].staged)
            continue;
        kgen_box box;
        describe(&box, tiling, rows, along, k);
        kgen_unpack(tiling->data[k] + rows->offset[k] + along->offset[k], scratch + tiling->access[k].buffer, &box,
                    tiling->arrays[k].format, tiling->signature->itemsize[k], scratch + tiling->spare);
    }
}

int64_t kgen_elements_in(const kgen_signature *signature, int64_t bytes)
{
    int widest = 1;
    for (int k = 0; k < signature->inputs + signature->outputs; k++)
        widest = signature->itemsize[k] > widest ? signature->itemsize[k] : widest;
    return bytes >> __builtin_ctz(widest);
}
