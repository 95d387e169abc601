#include "layout.h"

#include <string.h>

static void copy_axis(kgen_axis *to, const kgen_axis *from, int operands)
{
    memmove(to, from, offsetof(kgen_axis, stride) + operands * sizeof(int64_t));
}

static void add_unit_axis(kgen_group *group)
{
    kgen_axis *axis = &group->axis[group->ndim++];
    axis->extent = 1;
    memset(axis->stride, 0, group->operands * sizeof(int64_t));
}

int kgen_common_shape(const kgen_array *arrays, int inputs, int64_t *shape)
{
    int ndim = 0;
    for (int k = 0; k < inputs; k++)
        ndim = arrays[k].ndim > ndim ? arrays[k].ndim : ndim;
    for (int d = 0; d < ndim; d++) {
        shape[d] = 1;
        for (int k = 0; k < inputs; k++) {
            const int own = d - (ndim - arrays[k].ndim);
            if (own >= 0 && arrays[k].shape[own] != 1)
                shape[d] = arrays[k].shape[own];
        }
    }
    return ndim;
}

int kgen_lead_of(const kgen_array *arrays, int inputs)
{
    int lead = 0;
    for (int64_t k = 0, most = 0; k < inputs; k++) {
        int64_t size = 1;
        for (int d = 0; d < arrays[k].ndim; d++)
            size *= arrays[k].strides[d] ? arrays[k].shape[d] : 1;
        if (size > most)
            most = size, lead = (int)k;
    }
    return lead;
}

bool kgen_broadcasts(const kgen_array *array, const kgen_array *to, bool exactly)
{
    const int missing = to->ndim - array->ndim;
    bool fits = exactly ? missing == 0 : missing >= 0;
    for (int d = 0; fits && d < array->ndim; d++)
        fits = array->shape[d] == to->shape[missing + d] || (array->shape[d] == 1 && !exactly);
    return fits;
}

kgen_group kgen_collect(kgen_axis *storage, const kgen_signature *signature, const kgen_array *arrays,
                        int ndim, const int64_t *shape, uint64_t chosen, uint64_t dropped)
{
    kgen_group group = {.axis = storage, .operands = signature->inputs + signature->outputs, .size = 1};
    for (int d = 0, kept = 0; d < ndim; kept += !(dropped >> d & 1), d++) {
        if (!(chosen >> d & 1) || shape[d] == 1)
            continue;
        kgen_axis *axis = &group.axis[group.ndim++];
        axis->extent = shape[d];
        group.size *= shape[d];
        for (int k = 0; k < group.operands; k++) {
            const kgen_array *array = &arrays[k];
            int own = d - (ndim - array->ndim);
            if (k >= signature->inputs && array->ndim < ndim)
                own = dropped >> d & 1 ? -1 : kept;
            axis->stride[k] = own < 0 || array->shape[own] == 1 ? 0 : array->strides[own];
        }
    }
    if (group.ndim == 0)
        add_unit_axis(&group);
    return group;
}

void kgen_move_axis(kgen_group *group, int from, int to)
{
    kgen_axis moved;
    const int way = to < from ? -1 : 1;
    copy_axis(&moved, &group->axis[from], group->operands);
    for (int d = from; d != to; d += way)
        copy_axis(&group->axis[d], &group->axis[d + way], group->operands);
    copy_axis(&group->axis[to], &moved, group->operands);
}

void kgen_turn(kgen_axis *axis, int operands, char **data)
{
    for (int k = 0; k < operands && axis->extent > 0; k++) {
        data[k] += (axis->extent - 1) * axis->stride[k];
        axis->stride[k] = -axis->stride[k];
    }
}

void kgen_follow(kgen_group *group, int lead, char **data)
{
    for (int d = 0; d < group->ndim; d++) {
        kgen_axis *axis = &group->axis[d];
        if (axis->stride[lead] < 0)
            kgen_turn(axis, group->operands, data);
        int place = d;
        while (place > 0 && kgen_distance(&group->axis[place - 1], lead) < kgen_distance(axis, lead))
            place--;
        if (place != d)
            kgen_move_axis(group, d, place);
    }
}

static bool continues(const kgen_axis *outer, const kgen_axis *inner, int operand)
{
    return outer->stride[operand] == inner->stride[operand] * inner->extent;
}

void kgen_merge(kgen_group *group)
{
    kgen_axis *last = group->axis;
    for (const kgen_axis *next = last + 1; next < group->axis + group->ndim; next++) {
        bool joins = true;
        for (int k = 0; k < group->operands; k++)
            joins &= continues(last, next, k);
        const int64_t extent = joins ? last->extent * next->extent : next->extent;
        last += !joins;
        copy_axis(last, next, group->operands);
        last->extent = extent;
    }
    group->ndim = (int)(last - group->axis) + 1;
}

kgen_group kgen_split(kgen_group *group, int first)
{
    kgen_group rest = *group;
    rest.axis += first;
    rest.ndim -= first;
    group->ndim = first;
    group->size = 1;
    for (int d = 0; d < first; d++)
        group->size *= group->axis[d].extent;
    if (first == 0) {
        group->axis = rest.axis + rest.ndim;
        add_unit_axis(group);
    } else {
        rest.size /= group->size;
    }
    return rest;
}

void kgen_cut(kgen_group *group, int64_t target, int64_t enough)
{
    const kgen_axis *axis = kgen_last_axis(group);
    group->inner = 1;
    if (axis->extent < enough)
        for (; axis > group->axis && group->inner * axis->extent <= target; axis--)
            group->inner *= axis->extent;
    group->cut = (int)(axis - group->axis);
    if (group->cut == 0 && group->size <= target) {
        group->step = axis->extent;
        group->parts = group->pieces = 1;
        group->largest = group->size;
        return;
    }

    // Steps are whole vectors and cache lines where they can be. The last part takes what is left.
    const int64_t wanted = kgen_max(1, target / group->inner);
    const int64_t even = kgen_ceil_div(axis->extent, kgen_ceil_div(axis->extent, wanted));
    group->step = kgen_min(axis->extent, kgen_round_up(even, even >= 128 ? 64 : even >= 16 ? 16 : 1));
    group->parts = (axis->extent + group->step / 2) / group->step;
    group->pieces = group->size / (axis->extent * group->inner) * group->parts;
    group->largest = kgen_max(group->step, axis->extent - (group->parts - 1) * group->step) * group->inner;
}

void kgen_find_piece(const kgen_group *group, int64_t number, kgen_piece *piece)
{
    const kgen_axis *axis = &group->axis[group->cut];
    int64_t outer = group->cut ? number / group->parts : 0;
    const int64_t part = number - outer * group->parts, start = part * group->step;
    piece->extent = part == group->parts - 1 ? axis->extent - start : group->step;
    piece->size = piece->extent * group->inner;
    piece->first = (outer * axis->extent + start) * group->inner;
    for (int k = 0; k < group->operands; k++)
        piece->offset[k] = start * axis->stride[k];
    while (outer) {
        axis--;
        const int64_t position = outer % axis->extent;
        outer /= axis->extent;
        for (int k = 0; k < group->operands; k++)
            piece->offset[k] += position * axis->stride[k];
    }
}

int64_t kgen_even_stride(const kgen_group *group, int operand)
{
    const bool one_position = group->largest == group->inner;
    if (group->turned)
        return KGEN_UNEVEN;
    for (int d = group->cut + one_position; d < group->ndim - 1; d++)
        if (!continues(&group->axis[d], &group->axis[d + 1], operand))
            return KGEN_UNEVEN;
    return kgen_last_axis(group)->stride[operand];
}

void kgen_add_sides(kgen_box *box, const kgen_group *group, const kgen_piece *piece, int operand, int64_t pitch)
{
    const int count = group->ndim - group->cut;
    kgen_side *side = box->side + (box->ndim += count);
    for (int i = 0; i < count; i++) {
        const int d = !group->turned ? group->ndim - 1 - i : i ? group->ndim - i : group->cut;
        const int64_t extent = d == group->cut ? piece->extent : group->axis[d].extent;
        *--side = (kgen_side){extent, group->axis[d].stride[operand], pitch};
        pitch *= extent;
    }
}

typedef struct {
    uintptr_t low, high;
} reach;

static reach reach_of(const kgen_array *array, int size)
{
    reach r = {(uintptr_t)array->data, (uintptr_t)array->data + size};
    for (int d = 0; d < array->ndim; d++) {
        const int64_t far = (array->shape[d] - 1) * array->strides[d];
        if (array->shape[d] == 0)
            return (reach){0, 0};
        *(far < 0 ? &r.low : &r.high) += far;
    }
    return r;
}

uintptr_t kgen_end_of(const kgen_array *array, int size) { return reach_of(array, size).high; }

// No two elements meet if each axis steps past all that the shorter-stepping ones cover.
bool kgen_overlaps_itself(const kgen_array *array, int size)
{
    for (int d = 0; d < array->ndim; d++) {
        const int64_t stride = kgen_max(array->strides[d], -array->strides[d]);
        int64_t covered = size;
        for (int other = 0; other < array->ndim; other++) {
            const int64_t step = kgen_max(array->strides[other], -array->strides[other]);
            if (other != d && step <= stride)
                covered += (array->shape[other] - 1) * step;
        }
        if (array->shape[d] > 1 && stride < covered)
            return true;
    }
    return false;
}

bool kgen_is_alike(const kgen_array *a, const kgen_array *b)
{
    bool same = a->ndim == b->ndim;
    for (int d = 0; same && d < a->ndim; d++)
        same = a->shape[d] == b->shape[d] && (a->shape[d] == 1 || a->strides[d] == b->strides[d]);
    return same;
}

// Whether two of its elements lie so far apart, give or take their size, along the axes with strides below `limit`.
// No axis can make up for a step along one with a longer stride, so only two steps along that need a try.
static bool spans(const kgen_array *array, int size, int64_t gap, int64_t limit)
{
    int64_t stride = 0, extent = 1;
    for (int d = 0; d < array->ndim; d++) {
        const int64_t own = kgen_max(array->strides[d], -array->strides[d]);
        if (array->shape[d] > 1 && stride < own && own < limit)
            stride = own, extent = array->shape[d];
    }
    gap = kgen_max(gap, -gap);
    if (!stride)
        return gap < size;
    const int64_t steps = gap / stride, rest = gap % stride;
    return (steps < extent && spans(array, size, rest, stride))
           || (steps + 1 < extent && rest && spans(array, size, stride - rest, stride));
}

bool kgen_may_meet(const kgen_array *array, int size, const kgen_array *output, int output_size)
{
    const reach own = reach_of(array, size), other = reach_of(output, output_size);
    if (own.high <= other.low || other.high <= own.low)
        return false;
    const int64_t gap = (intptr_t)array->data - (intptr_t)output->data;
    return size != output_size || !kgen_is_alike(array, output) || spans(output, size, gap, INT64_MAX);
}

bool kgen_overlaps(const kgen_signature *signature, const kgen_array *arrays, bool in_place)
{
    for (int k = signature->inputs; k < signature->inputs + signature->outputs; k++) {
        const kgen_array *out = &arrays[k];
        const int size = kgen_stored_size(out->format, signature->itemsize[k], true);
        if (!kgen_end_of(out, size))
            continue;
        if (kgen_overlaps_itself(out, size))
            return true;
        for (int j = 0; j < k; j++) {
            const bool is_input = j < signature->inputs;
            const int own = kgen_stored_size(arrays[j].format, signature->itemsize[j], !is_input);
            const bool is_same = arrays[j].data == out->data && own == size && kgen_is_alike(&arrays[j], out);
            if (!(in_place && is_input && is_same) && kgen_may_meet(&arrays[j], own, out, size))
                return true;
        }
    }
    return false;
}
