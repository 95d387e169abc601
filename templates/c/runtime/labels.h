// The labels of a grouped fold.
#pragma once

#include "copy.h"

enum { KGEN_MOST_LABELS = 4096 };  // that are read at once

typedef struct {
    char *data;
    int64_t stride, groups;
    kgen_format format;
} kgen_labels;

// So many from `first` on, as a dense vector. `buffer` has room for twice KGEN_MOST_LABELS.
const int64_t *kgen_read_labels(const kgen_labels *labels, int64_t first, int64_t n, int64_t *buffer);

// Adds those from `first` to `end` to the counts of their groups, from -1 on. False if one is out of range.
bool kgen_count_labels(const kgen_labels *labels, int64_t first, int64_t end, int64_t *counts, int64_t *buffer);

void kgen_add_counts(int64_t *counts, const int64_t *more, int64_t groups);
bool kgen_has_empty_group(const int64_t *counts, int64_t groups);
