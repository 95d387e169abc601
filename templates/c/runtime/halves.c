// What is selected is copied out in float32, each element once. The sums are made there, and rounded back.
#define KGEN_WIDEST 4
#include "halves.h"

#include <stdlib.h>

#include "indices.h"
#include "kgen/kernel.h"

enum { STAGED = 256 };  // elements

#define KGEN_CONVERTER(name, from, from_size, to, to_size)                                   \
    static void name(const kgen_run *run, int64_t n)                                         \
    {                                                                                        \
        int64_t i = 0;                                                                       \
        for (; i + LANES <= n; i += LANES)                                                   \
            store_##to(run[1].data + i * to_size, load_##from(run[0].data + i * from_size)); \
        char rest[LANES * 4] = {0};                                                          \
        memcpy(rest, run[0].data + i * from_size, (n - i) * from_size);                      \
        store_##to(rest, load_##from(rest));                                                 \
        memcpy(run[1].data + i * to_size, rest, (n - i) * to_size);                          \
    }
#define KGEN_CONVERTERS(tag, size)                 \
    KGEN_CONVERTER(widen_##tag, tag, size, f32, 4) \
    KGEN_CONVERTER(narrow_##tag, f32, 4, tag, size)
KGEN_CONVERTERS(f16, 2)
KGEN_CONVERTERS(bf16, 2)
KGEN_CONVERTERS(e4m3, 1)
KGEN_CONVERTERS(e5m2, 1)

#define KGEN_FORMAT(tag, size)                                                  \
    .widen = {.signature = {.itemsize = {size, 4}}, .contiguous = widen_##tag}, \
    .narrow = {.signature = {.itemsize = {4, size}}, .contiguous = narrow_##tag}
const kgen_half_format kgen_float16_format = {KGEN_FORMAT(f16, 2)};
const kgen_half_format kgen_bfloat16_format = {KGEN_FORMAT(bf16, 2)};
const kgen_half_format kgen_float8_e4m3fn_format = {KGEN_FORMAT(e4m3, 1)};
const kgen_half_format kgen_float8_e5m2_format = {KGEN_FORMAT(e5m2, 1)};

static void add_rows(kgen_run data, kgen_picks picks, kgen_run value, int64_t n)
{
    for (int64_t r = 0; r < picks.count; r++) {
        char *sums = data.data + picks.offset[r];
        const char *terms = kgen_row(value, picks.row ? picks.row[r] : r);
        int64_t i = 0;
        for (; i + LANES <= n && data.step == 4 && value.step == 4; i += LANES)
            store_f32(sums + 4 * i, load_f32(sums + 4 * i) + load_f32(terms + 4 * i));
        for (; i < n; i++)
            *(float *)(sums + i * data.step) += *(const float *)(terms + i * value.step);
    }
}

static const kgen_mesh_kernel adder = {
    .signature = {.inputs = 1, .outputs = 1, .lanes = LANES, .cost = 1, .itemsize = {4, 4}},
    .writes = true,
    .elements = add_rows,
    .rows = add_rows,
    .strided = add_rows,
};

// The selected part of an array.
typedef struct {
    const kgen_half_format *format;
    const kgen_array *whole;
    int64_t shape[KGEN_MAX_AXES], strides[KGEN_MAX_AXES];
    int64_t *places[KGEN_MAX_AXES];  // for an indexed axis, where its elements lie in the whole's
    kgen_index indices[KGEN_MAX_AXES];
} part;

static int compare(const void *a, const void *b)
{
    const int64_t first = *(const int64_t *)a, second = *(const int64_t *)b;
    return (first > second) - (first < second);
}

// Lists the places that an axis's indices name, each once, and gives the part indices into that list.
static bool find_places(part *part, int d, const kgen_index *index, int64_t count)
{
    const int64_t *given = (const int64_t *)index->data, extent = part->whole->shape[d];
    int64_t *places = part->places[d] = calloc(count, 2 * sizeof *places), distinct = 0;
    if (!places)
        return false;
    int64_t *own = places + count;
    for (int64_t i = 0; i < count; i++)
        places[i] = own[i] = given[i] < 0 ? given[i] + extent : given[i];
    qsort(places, count, sizeof *places, compare);
    for (int64_t i = 0; i < count; i++)
        if (!distinct || places[i] != places[distinct - 1])
            places[distinct++] = places[i];
    for (int64_t i = 0; i < count; i++)
        own[i] = (int64_t *)bsearch(&own[i], places, distinct, sizeof *places, compare) - places;
    part->shape[d] = distinct;
    part->indices[d].data = (const char *)own;
    return true;
}

static char *element_at(const part *part, int d, char *halves, int64_t i)
{
    return d < 0 ? halves : halves + (part->places[d] ? part->places[d][i] : i) * part->whole->strides[d];
}

// Copies the axes from d on out of the whole, or `back` into it.
static void copy_part(const part *part, int d, char *halves, char *sums, bool back)
{
    const int last = part->whole->ndim - 1, size = part->format->widen.signature.itemsize[0];
    for (int64_t i = 0; d < last && i < part->shape[d]; i++)
        copy_part(part, d + 1, element_at(part, d, halves, i), sums + i * part->strides[d], back);
    for (int64_t first = 0, length = last < 0 ? 1 : part->shape[last]; d >= last && first < length; first += STAGED) {
        const int64_t n = kgen_min(STAGED, length - first);
        char bits[2 * STAGED];
        const kgen_run narrow = {bits, size, 0}, wide = {sums + 4 * first, 4, 0};
        if (back)
            part->format->narrow.contiguous((kgen_run[]){wide, narrow}, n);
        for (int64_t i = 0; i < n; i++) {
            char *element = element_at(part, last, halves, first + i);
            memcpy(back ? element : bits + i * size, back ? bits + i * size : element, size);
        }
        if (!back)
            part->format->widen.contiguous((kgen_run[]){narrow, wide}, n);
    }
}

kgen_status kgen_incr_halves(const kgen_half_format *format, const kgen_array *data, const kgen_array *value,
                             const kgen_index *indices)
{
    bool is_empty = false;
    for (int d = 0; d < data->ndim; d++) {
        if (indices[d].data && !kgen_indices_in_range(&indices[d], value->shape[0], value->shape[d], data->shape[d]))
            return KGEN_BAD_INDEX;
        is_empty |= value->shape[d] == 0;
    }
    if (is_empty)
        return KGEN_OK;

    part part = {.format = format, .whole = data};
    int64_t size = 1;
    bool has_memory = true;
    for (int d = data->ndim - 1; d >= 0 && has_memory; size *= part.shape[d--]) {
        const int64_t batches = indices[d].batch_step ? value->shape[0] : 1;
        part.shape[d] = data->shape[d];
        part.indices[d] = indices[d];
        has_memory = !__builtin_mul_overflow(size, 4, &part.strides[d])
            && (!indices[d].data || find_places(&part, d, &indices[d], batches * value->shape[d]));
    }
    const kgen_array sums = {has_memory ? calloc(size, 4) : NULL, data->ndim, part.shape, part.strides, {NULL, false}};
    const kgen_array terms = {value->data, value->ndim, value->shape, value->strides, {&format->widen, false}};
    kgen_status status = KGEN_NO_MEMORY;
    if (sums.data) {
        copy_part(&part, 0, data->data, sums.data, false);
        status = kgen_mesh(&adder, &sums, &terms, part.indices);
        copy_part(&part, 0, data->data, sums.data, true);
    }
    free(sums.data);
    for (int d = 0; d < data->ndim; d++)
        free(part.places[d]);
    return status;
}
