// Checks a mesh op's indices and makes its tables of targets, before the op itself runs.
#pragma once

#include "mesh.cuh"

namespace kgen {

// The first index that was out of range, over any number of calls.
struct Tracker {
    uint64 call;  // its number from 1, or 0 if there is none
    uint64 entry;
    int64 index;
};

// One indexed axis. The axes' entries follow each other in each table.
struct IndexCall {
    const char *indices;
    int64 batch_step, step;
    int64 length, size;  // of a batch element's indices, and of all
    int64 extent;        // of the data
    int64 first;         // entry
    uint64 *failure;     // the first entry that is out of range
    int64 *targets;      // an index that is out of range stays as it was given
    uint64 *winners;     // if not null: for each batch element and target, the last position that has it
    int64 *lasts;        // the winner of each entry's target
    int64 *kept;         // the targets of the winners, and -1 for the others
    Tracker *tracker;
    uint64 number;  // of the call
};

template <class T> KGEN_DEVICE void check_indices(const IndexCall &call)
{
    const int64 i = thread_number(), batch = i / call.length, position = i % call.length;
    if (i >= call.size)
        return;
    const T index = load<T, 1>(call.indices + batch * call.batch_step + position * call.step).item[0];
    const uint64 target = uint64(index) + (is_negative(index) ? call.extent : 0);
    const bool in_range = target < uint64(call.extent);
    call.targets[call.first + i] = in_range ? int64(target) : int64(index);
    if (!in_range)
        atomicMin(call.failure, uint64(call.first + i));
    else if (call.winners)
        atomicMax(&call.winners[batch * call.extent + target], uint64(position));
}

KGEN_DEVICE void settle_repeats(const IndexCall &call)
{
    const int64 i = thread_number(), entry = call.first + i;
    if (i >= call.size || *call.failure != NO_FAILURE)
        return;
    call.lasts[entry] = call.winners[i / call.length * call.extent + call.targets[entry]];
    call.kept[entry] = call.lasts[entry] == i % call.length ? call.targets[entry] : -1;
}

KGEN_DEVICE void report_failure(const IndexCall &call)
{
    if (thread_number() == 0 && *call.failure != NO_FAILURE && !call.tracker->call)
        *call.tracker = {call.number, *call.failure, call.targets[*call.failure]};
}

}  // namespace kgen
