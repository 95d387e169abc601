// The contract between kernels and the runtime.
//
// A kernel is the inner loops of one op for one dtype. It exports one descriptor, which the runtime
// takes with the arrays: the runtime merges axes, cuts the work into tiles, picks a variant for
// them and spreads them over threads. Kernels allocate nothing and never fail.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "linkage.h"
#include "tuning.h"

enum { KGEN_MAX_OPERANDS = 32 };

// What all descriptors begin with. Operands are numbered inputs first.
typedef struct {
    int inputs, outputs;
    int lanes;  // elements in a vector
    int cost;   // rough count of instructions for a vector
    uint8_t itemsize[KGEN_MAX_OPERANDS];
} kgen_signature;

// One operand's part of a tile. Steps are in bytes, and `data` may have any alignment.
typedef struct {
    char *data;
    int64_t step;      // to the next element of a row
    int64_t row_step;  // to the next row
} kgen_run;

static inline void *kgen_row(kgen_run run, int64_t row)
{
    return run.data + row * run.row_step;
}

static inline int64_t kgen_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t kgen_max(int64_t a, int64_t b) { return a > b ? a : b; }

// ---- map ----

// An output may be the very same memory as an input, but may not overlap one otherwise.
typedef void kgen_map_fn(const kgen_run *run, int64_t n);

typedef struct {
    kgen_signature signature;
    kgen_map_fn *contiguous;  // every step is the element's size, but that an input's may be 0
    kgen_map_fn *strided;     // any steps
    // Rows that suit `contiguous`. With `streams` it may write the first output past the caches.
    void (*broadcast)(const kgen_run *run, int64_t rows, int64_t n, bool streams);
    // Optional, for rows that fill a vector. Some inputs have a step of `spacing` elements, and the others as above.
    struct {
        void (*run)(const kgen_run *run, int64_t rows, int64_t n);
        uint32_t inputs;  // a bit for each
        int spacing;
    } interleaved;
} kgen_map_kernel;

// ---- reduce, scan and row ----

// A slot is one (a, c) of an (A, B, C) view: the place of one state. A tile is a range of B for
// some slots, with contiguous rows. For a `rows` variant a row is one slot's range; for `columns`
// it is all slots at one b. A row has at least `lanes` elements, except in `fixed` variants.
// In `columns` of a reduction with several inputs, one may have a step of 0: its rows are then one vector each.
typedef struct {
    kgen_run run[KGEN_MAX_OPERANDS];
    int64_t slots;
    int64_t length;   // of the range of B
    int64_t index;    // where the range starts
    int64_t count;    // the whole of B
    bool fresh;       // a fold overwrites the states, and doesn't go on from them
    bool outgrows_cache;  // a hint that the arrays outgrow the caches
} kgen_tile;

// States lie in whole vectors, in the order of their slots. Where `slots` isn't a multiple of
// `lanes`, the last vector of `columns` holds the last `lanes` slots, some for the second time.
typedef void kgen_tile_fn(const kgen_tile *tile, void *states);

// Folds or scans `count` tiles of columns with the whole of B, which lie steps[k] bytes apart, and writes a
// reduction's results densely, as `finish` does.
typedef void kgen_blocks_fn(const kgen_tile *tile, int64_t count, const int64_t *steps);

// Whether a reduction picks the rows of several such dense blocks out of a pair of vectors.
static inline bool kgen_is_tiny_block(int64_t length, int64_t slots, int lanes)
{
    return length > 1 && length <= 5 && length * slots <= lanes;
}

typedef struct {
    kgen_tile_fn *fold;  // folds the tile into the states
    kgen_tile_fn *scan;  // likewise, and writes every state on the way; only scans have it
} kgen_variant;

// A kernel may be compiled for some layouts alone. Its other variants are then KGEN_ABSENT.
enum { KGEN_ROWS = 1, KGEN_COLUMNS = 2, KGEN_BLOCKS = 4, KGEN_PERIODIC = 8, KGEN_PERIODIC_BLOCKS = 16,
       KGEN_FIXED = 32 };
enum { KGEN_ABSENT = 1 };

typedef struct {
    kgen_signature signature;
    int state_bytes;  // of the states of `lanes` slots
    bool ordered;     // B must be walked in its own order
    bool reverse;     // from its far end
    bool sequential;  // and an element at a time: there is no `merge`, and a scan has no `fold`
    void (*start)(void *states, int64_t vectors);
    void (*merge)(void *states, const void *later, int64_t vectors);
    // Writes the results of a reduction, and up to a vector of rubbish after them.
    void (*finish)(const void *states, int64_t vectors, int64_t count, char *const *out);
    kgen_variant rows, columns;
    // Optional variants for tiles of C-ordered arrays with these extents; 0 stands for any.
    int64_t B, C;
    kgen_variant fixed_rows, fixed_columns;

    // A row kernel has only the `fold` of `rows` and `columns`, and its tiles have the whole of B.
    uint32_t per_slot;    // a bit for each operand that has an element for each slot, in one padded row
    int kept, kept_size;  // runs after the operands', which hold values from one pass for another

    bool short_positions;  // B must be from 1 to INT32_MAX

    kgen_blocks_fn *blocks;  // it overruns rows that are shorter than a vector, which must be dense

    // Optional, for dense tiles of columns with fewer slots than `lanes` and at least as many elements.
    kgen_variant periodic;
    kgen_blocks_fn *periodic_blocks;
} kgen_fold_kernel;

// ---- rolling and grouped ----

// In their tiles an input may have a step of 0, and its rows are then one vector each. Any row fills a vector.
static inline char *kgen_place(kgen_run run, int64_t row, int64_t column)
{
    return run.data + row * run.row_step + column * run.step;
}

// A row is some slots at one b, and the rows are in the order of the visit.
typedef struct {
    kgen_run run[KGEN_MAX_OPERANDS];
    int64_t slots, length;
    int64_t window;
    int64_t before;          // rows that these slots have had
    const int64_t *origins;  // each slot's `index` in the first of those
    bool writes;             // else its rows only lead in to the first window
    bool keeps;              // its rows, for later windows
    bool spread;             // steps may be any, and not only 0 and the element's size
} kgen_window_tile;

typedef struct {
    kgen_signature signature;
    int entry_bytes;  // that `lanes` slots keep for each row of a window
    bool reverse;
    bool refolds;  // some windows from their elements, so it always has to keep those
    // For each vector of slots `ring` has three entries, and with `keeps` one more for each row of a window.
    void (*slide)(const kgen_window_tile *tile, void *ring);
} kgen_rolling_kernel;

// With one slot, the tile is one row that goes along the labels, or for `finish` along the groups. With more, a
// row is all of them at one label or group.
typedef struct {
    kgen_run run[KGEN_MAX_OPERANDS];  // of the inputs, `finish` has only single numbers
    int64_t slots, length;
    int64_t first;  // the `index` of the first label, or the first group
    int64_t groups;
    const int64_t *labels;
    const int64_t *counts;  // of each group from -1 on, and up to a vector of zeros
} kgen_group_tile;

// A table starts with the states of the label -1. With one slot those are a vector, and then each group has a lane.
// With more, each group has whole vectors, laid out as a fold's are.
typedef struct {
    bool (*fold)(const kgen_group_tile *tile, void *table);  // a scan writes too; false for a label out of range
    void (*finish)(const kgen_group_tile *tile, const void *table);
} kgen_group_variant;

// Its last input is the labels.
typedef struct {
    kgen_signature signature;
    int state_bytes;  // of `lanes` states
    bool reverse;
    bool needs_counts;
    void (*start)(void *states, int64_t vectors);
    void (*merge)(void *states, const void *later, int64_t vectors);  // null for a scan or a sequential fold
    kgen_group_variant elements, rows;                                // for one slot, and for more
} kgen_grouped_kernel;

// ---- diag ----

typedef struct {
    kgen_signature signature;
    void (*copy)(kgen_run out, kgen_run x, int64_t n);
    void (*clear)(kgen_run out, int64_t rows, int64_t n);
} kgen_diag_kernel;

// ---- mesh ----

// Which rows of `data` go with which of `value`.
typedef struct {
    const int64_t *offset;  // in bytes, of each row of `data`
    const int16_t *row;     // the number of each row of `value`; null for 0, 1, 2, ...
    int64_t count;
} kgen_picks;

// Moves n elements of each pair of rows. Rows that are picked twice are met in order.
typedef void kgen_mesh_fn(kgen_run data, kgen_picks picks, kgen_run value, int64_t n);

typedef struct {
    kgen_signature signature;
    bool writes;             // to `data`
    kgen_mesh_fn *elements;  // any steps, the picks in the inner loop; `row` is null
    kgen_mesh_fn *rows;      // both steps are the element's size
    kgen_mesh_fn *strided;   // any steps
} kgen_mesh_kernel;
