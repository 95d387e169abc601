// The axes of a call's operands: lined up, put in memory order, merged, and cut into pieces.
#pragma once

#include "copy.h"

typedef struct {
    int64_t extent;
    int64_t stride[KGEN_MAX_OPERANDS];  // 0 where an operand is broadcast
} kgen_axis;

// Axes that are walked as one, in C order. There is always at least one.
typedef struct {
    kgen_axis *axis;
    int ndim, operands;
    int64_t size;

    // A piece has one position of each axis before `cut`, about `step` of that one, and the whole
    // of those after it.
    int cut;
    int64_t step, parts;  // of the axis `cut`
    int64_t inner;        // the size of the axes after it
    int64_t pieces, largest;
    bool turned;  // in a buffer the axis `cut` is the innermost, which only slots can allow
} kgen_group;

typedef struct {
    int64_t first, size;  // its range of the group's positions
    int64_t extent;       // along the axis `cut`
    int64_t offset[KGEN_MAX_OPERANDS];
} kgen_piece;

#define KGEN_UNEVEN INT64_MIN

// The shape that the inputs broadcast to, if they do, and its number of axes.
int kgen_common_shape(const kgen_array *arrays, int inputs, int64_t *shape);
bool kgen_broadcasts(const kgen_array *array, const kgen_array *to, bool exactly);

// The input with the most elements, whose layout decides.
int kgen_lead_of(const kgen_array *arrays, int inputs);

// Collects the axes of `shape` whose bit is set in `chosen`. An input's axes line up with the last
// ones; an output with fewer axes lacks those in `dropped`.
kgen_group kgen_collect(kgen_axis *storage, const kgen_signature *signature, const kgen_array *arrays,
                        int ndim, const int64_t *shape, uint64_t chosen, uint64_t dropped);

// Orders the axes, and turns them, so that the operand `lead` is walked forwards through memory.
// Adds what that moves the operands' first elements by to `data`.
void kgen_follow(kgen_group *group, int lead, char **data);
void kgen_turn(kgen_axis *axis, int operands, char **data);
void kgen_merge(kgen_group *group);
void kgen_move_axis(kgen_group *group, int from, int to);

// Takes the axes from `first` on out of the group, as a group of their own.
kgen_group kgen_split(kgen_group *group, int first);

// Cuts pieces of about `target` positions, and no fewer than a quarter of that or of `enough`.
// They stay within the last axis if that has `enough`.
void kgen_cut(kgen_group *group, int64_t target, int64_t enough);
void kgen_find_piece(const kgen_group *group, int64_t number, kgen_piece *piece);

// The stride with which an operand goes through a piece, or KGEN_UNEVEN.
int64_t kgen_even_stride(const kgen_group *group, int operand);

// Adds a piece's axes to a box, with its positions `pitch` elements apart in the buffer.
void kgen_add_sides(kgen_box *box, const kgen_group *group, const kgen_piece *piece, int operand, int64_t pitch);

// The address after the last byte of an array with elements of that size.
uintptr_t kgen_end_of(const kgen_array *array, int size);

// Whether two arrays have the same shape and strides.
bool kgen_is_alike(const kgen_array *a, const kgen_array *b);
bool kgen_overlaps_itself(const kgen_array *array, int size);

// Whether an array may share memory with an output that doesn't overlap itself.
bool kgen_may_meet(const kgen_array *array, int size, const kgen_array *output, int output_size);

// Whether an output may share memory with itself or with another operand. With `in_place`, it may
// be the very same elements as an input.
bool kgen_overlaps(const kgen_signature *signature, const kgen_array *arrays, bool in_place);

static inline const kgen_axis *kgen_last_axis(const kgen_group *group) { return &group->axis[group->ndim - 1]; }

// How far apart an operand's elements are along an axis. Broadcast axes count as the farthest.
static inline uint64_t kgen_distance(const kgen_axis *axis, int operand)
{
    const int64_t stride = axis->stride[operand];
    return stride == 0 ? UINT64_MAX : stride < 0 ? -(uint64_t)stride : (uint64_t)stride;
}
