#include "forms.h"

#include <string.h>

typedef struct {
    int rank;
    uint64_t long_axes;  // a bit for each of the call's axes whose extent isn't 1
} outline;

// Of the inputs that have a bit in `chosen`, when they are broadcast together in a call of that rank.
static outline outline_of(const kgen_array *arrays, int inputs, uint32_t chosen, int rank)
{
    outline found = {0, 0};
    for (int k = 0; k < inputs; k++) {
        const int ndim = chosen >> k & 1 ? arrays[k].ndim : 0;
        found.rank = (int)kgen_max(found.rank, ndim);
        for (int d = 0; d < ndim; d++)
            found.long_axes |= (uint64_t)(arrays[k].shape[d] != 1) << (rank - ndim + d);
    }
    return found;
}

bool kgen_has_form(const kgen_form *form, const kgen_array *arrays, int inputs)
{
    int rank = 0;
    for (int k = 0; k < inputs; k++)
        rank = (int)kgen_max(rank, arrays[k].ndim);
    bool fits = rank == form->rank;
    const char *word = form->shapes;
    for (int k = 0; fits && k < inputs; k++) {
        const bool may_lack = *word == '~';
        const int length = (int)strcspn(word += may_lack, " "), missing = length - arrays[k].ndim;
        fits = missing == 0 || (missing > 0 && may_lack);
        for (int d = 0; fits && d < arrays[k].ndim; d++)
            fits = word[missing + d] == 'n' || arrays[k].shape[d] == 1;
        word += length + 1;
    }
    return fits;
}

int kgen_axes_to_fold(uint64_t *ways, const kgen_form *form, const kgen_array *arrays, int inputs, int axis,
                      uint64_t named)
{
    const int value = axis == KGEN_ALL_AXES ? form->rank : axis;
    int count = 0;
    if (form->axis.start <= value && value < form->axis.stop && (!form->axes || form->axes & named))
        ways[count++] = form->axes ? form->axes : named;
    // Axes with an extent of 1 make no difference.
    if (form->axes && !((form->axes ^ named) & outline_of(arrays, inputs, UINT32_MAX, form->rank).long_axes))
        ways[count++] = named;
    return count;
}

bool kgen_folds_as_python(const kgen_form *form, const uint32_t *spans, const kgen_array *arrays, int inputs,
                          uint64_t axes)
{
    const uint64_t needed = axes & outline_of(arrays, inputs, UINT32_MAX, form->rank).long_axes;
    for (; *spans; spans++) {
        const outline own = outline_of(arrays, inputs, *spans, form->rank);
        if (own.rank < form->least_rank || needed & ~own.long_axes)
            return false;
    }
    return true;
}
