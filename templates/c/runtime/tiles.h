// Hands a kernel its operands a tile at a time: in place where their layout and format suit it, and
// staged through a buffer where they don't.
#pragma once

#include "layout.h"

// The steps along a row that a kernel takes. A splat is an input with a step of 0, staged as a vector for each row.
typedef enum { KGEN_CONTIGUOUS, KGEN_OR_SPLAT, KGEN_OR_SCALAR, KGEN_ANY_STEP } kgen_steps;

typedef struct {
    bool staged, is_splat;
    int64_t step;      // in place, or in its buffer
    int64_t row_step;  // in the array
    int64_t buffer;    // where that starts in a worker's scratch
    uintptr_t limit;   // if not 0, a tile whose last row starts no later is taken in place after all
} kgen_access;

// A tile is a piece of `rows` by a piece of `along`.
typedef struct {
    const kgen_signature *signature;
    const kgen_array *arrays;
    char *data[KGEN_MAX_OPERANDS];
    int operands;  // how many of them go through tiles
    uint32_t apart;  // and a bit for each of those that doesn't after all
    const kgen_group *rows, *along;

    kgen_access access[KGEN_MAX_OPERANDS];
    bool stages;    // any operand
    int64_t pitch;  // elements between the rows of a buffer
    int64_t spare;  // where the spare buffer starts in a worker's scratch
    int64_t scratch_bytes;
} kgen_tiling;

void kgen_start_tiling(kgen_tiling *tiling, const kgen_signature *signature, const kgen_array *arrays);

// Decides how to reach each operand, now that the groups are cut. Rows shorter than `width` are
// staged and padded. Returns whether any operand but a splat is staged.
bool kgen_plan_access(kgen_tiling *tiling, kgen_steps steps, int64_t width);

// Likewise for inputs whose short rows may be read past their ends, as far as `width`. Only tiles that
// would leave the array are then staged. Returns whether the inputs suit that.
bool kgen_plan_overruns(kgen_tiling *tiling, int64_t width);

// Whether a staged operand would be much slower for want of one.
bool kgen_lacks_transposer(const kgen_tiling *tiling);

// Lays out a worker's scratch, and returns where `extra` bytes for the caller start in it.
int64_t kgen_plan_scratch(kgen_tiling *tiling, int64_t extra);

// How many threads to run on or, if the caller only asks for the workspace's size, the most that there may be.
int kgen_plan_threads(const kgen_tiling *tiling, int64_t tasks, const kgen_workspace *workspace);

// Scratch for so many workers, from the caller's workspace if there is one. Where that gives null,
// the call ends with the status kgen_no_scratch.
char *kgen_take_scratch(const kgen_tiling *tiling, int workers, int64_t shared_bytes, kgen_workspace *workspace);
void kgen_clear_scratch(const kgen_tiling *tiling, int workers, char *scratch);  // for another tiling's turn
kgen_status kgen_no_scratch(const kgen_workspace *workspace);
void kgen_free_scratch(char *scratch, const kgen_workspace *workspace);

static inline bool kgen_only_asks(const kgen_workspace *workspace) { return workspace && !workspace->data; }

// Fills `run` for a tile, packing the staged inputs.
void kgen_fetch(const kgen_tiling *tiling, char *scratch, const kgen_piece *rows, const kgen_piece *along,
                kgen_run *run);

// Unpacks the tile's staged outputs.
void kgen_commit(const kgen_tiling *tiling, char *scratch, const kgen_piece *rows, const kgen_piece *along);

// Sizes of tiles, in elements of the widest operand.
int64_t kgen_elements_in(const kgen_signature *signature, int64_t bytes);
