// Checks a grouped fold's labels, and sorts the positions by them: a stable radix sort, from the lowest digit up.
#pragma once

#include "indices.cuh"

namespace kgen {

struct alignas(16) Entry {
    int64 group;  // the label -1 comes after all others
    int64 position;
};

struct LabelCall {
    const char *labels;
    int64 step, length, groups;
    int64 needs_elements;
    Entry *entries;
    int64 *starts;    // of each group among the sorted entries, and their end
    uint64 *failure;  // the first position with a bad label, or else the length plus the first empty group
    Tracker *tracker;
    uint64 number;  // of the call
};

struct DigitCall {
    const Entry *entries;
    Entry *sorted;
    int64 length, shift;
    int64 *counts;  // for each digit, of each chunk
};

// For the exclusive sums of `counts`, in place.
struct SumCall {
    int64 *counts, length;
    int64 *above;  // a count for each chunk, or null
};

template <class T> KGEN_DEVICE T label_at(const LabelCall &call, int64 position)
{
    return load<T, 1>(call.labels + position * call.step).item[0];
}

template <class T, bool REVERSE> KGEN_DEVICE void list_labels(const LabelCall &call)
{
    const int64 i = thread_number(), position = REVERSE ? call.length - 1 - i : i;
    if (i >= call.length)
        return;
    const T label = label_at<T>(call, position);
    if (uint64(label) >= uint64(call.groups) && !(is_negative(label) && label == T(-1)))
        atomicMin(call.failure, uint64(position));
    call.entries[i] = {int64(minimum(uint64(label), uint64(call.groups))), position};
}

template <bool MOVES> KGEN_DEVICE void take_digits(const DigitCall &call)
{
    const int64 chunk = thread_number(), chunks = (call.length + SORTED_CHUNK - 1) / SORTED_CHUNK;
    for (int digit = 0; !MOVES && chunk < chunks && digit < RADIX; digit++)
        call.counts[digit * chunks + chunk] = 0;
    KGEN_NO_UNROLL for (int64 i = chunk * SORTED_CHUNK; i < minimum((chunk + 1) * SORTED_CHUNK, call.length); i++) {
        const Entry entry = call.entries[i];
        const int64 place = call.counts[(entry.group >> call.shift) % RADIX * chunks + chunk]++;
        if (MOVES)
            call.sorted[place] = entry;
    }
}

// On the way up it adds up each chunk. On the way down, `above` holds the sums before each.
template <bool GOES_DOWN> KGEN_DEVICE void sum_counts(const SumCall &call)
{
    const int64 chunk = thread_number(), first = chunk * SUMMED_CHUNK;
    if (first >= call.length)
        return;
    int64 sum = GOES_DOWN && call.above ? call.above[chunk] : 0;
    for (int64 i = first; i < minimum(first + SUMMED_CHUNK, call.length); i++) {
        const int64 count = call.counts[i];
        if (GOES_DOWN)
            call.counts[i] = sum;
        sum += count;
    }
    if (!GOES_DOWN)
        call.above[chunk] = sum;
}

KGEN_DEVICE void find_starts(const LabelCall &call)
{
    const int64 group = thread_number();
    if (group > call.groups + 1)
        return;
    int64 low = 0;
    for (int64 high = call.length; low < high;) {
        const int64 middle = (low + high) / 2;
        if (call.entries[middle].group < group)
            low = middle + 1;
        else
            high = middle;
    }
    call.starts[group] = low;
    if (call.needs_elements && group < call.groups && (low == call.length || call.entries[low].group != group))
        atomicMin(call.failure, uint64(call.length + group));
}

template <class T> KGEN_DEVICE void report_labels(const LabelCall &call)
{
    const uint64 failure = *call.failure;
    if (thread_number() == 0 && failure != NO_FAILURE && !call.tracker->call)
        *call.tracker = {call.number, failure, failure < uint64(call.length) ? int64(label_at<T>(call, failure)) : 0};
}

}  // namespace kgen
