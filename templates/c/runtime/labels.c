#include "labels.h"

const int64_t *kgen_read_labels(const kgen_labels *labels, int64_t first, int64_t n, int64_t *buffer)
{
    char *from = labels->data + first * labels->stride;
    if (labels->stride == 8 && kgen_is_plain(labels->format) && (uintptr_t)from % 8 == 0)
        return (const int64_t *)from;
    const kgen_box box = {1, {{n, labels->stride, 1}}};
    kgen_pack((char *)buffer, from, &box, labels->format, 8, (char *)(buffer + KGEN_MOST_LABELS));
    return buffer;
}

bool kgen_count_labels(const kgen_labels *labels, int64_t first, int64_t end, int64_t *counts, int64_t *buffer)
{
    const uint64_t groups = labels->groups;
    for (int64_t n; first < end; first += n) {
        n = kgen_min(KGEN_MOST_LABELS, end - first);
        const int64_t *label = kgen_read_labels(labels, first, n, buffer);
        for (const int64_t *last = label + n; label < last; label++) {
            const int64_t own = *label;
            if ((uint64_t)own + 1 > groups)
                return false;
            counts[own]++;
        }
    }
    return true;
}

void kgen_add_counts(int64_t *counts, const int64_t *more, int64_t groups)
{
    for (int64_t g = 0; g < groups; g++)
        counts[g] += more[g];
}

bool kgen_has_empty_group(const int64_t *counts, int64_t groups)
{
    while (groups && counts[groups - 1])
        groups--;
    return groups;
}
