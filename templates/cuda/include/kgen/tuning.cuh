// Every number by which the kernels are tuned. The launchers in Python repeat those that they need.
#pragma once

namespace kgen {

constexpr int BLOCK = 256;       // threads
constexpr int SCATTERED = 4;     // elements or packs that a thread has in flight, where each is looked up
constexpr int BAND = 8;          // elements that a thread has in flight across columns
constexpr int FEW_OPERANDS = 4;  // the places of more, for several slots, would not fit in registers

// The elements that one thread takes in order. More leave fewer states to join, and fewer threads.
constexpr int ROLLED_CHUNK = 8, GROUPED_CHUNK = 32, SORTED_CHUNK = 64, SUMMED_CHUNK = 32;

constexpr int RADIX = 32;  // of a pass that sorts labels

}  // namespace kgen
