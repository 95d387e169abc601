// Reads index arrays of any integer type and layout, a block at a time.
#pragma once

#include "runtime.h"

enum { KGEN_INDEX_BLOCK = 1024 };

bool kgen_indices_in_range(const kgen_index *index, int64_t batches, int64_t length, int64_t extent);

// Where n indices, from `first` on, lie in an axis. They stay in range even if another thread has
// changed them since they were checked. `targets` has room for a whole block.
void kgen_read_targets(int64_t *targets, const kgen_index *index, int64_t batch, int64_t first, int64_t n,
                       int64_t extent, int64_t scale);
