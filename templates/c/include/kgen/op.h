// How a kernel's file describes its op to a skeleton: the header, included last, that has its loops.
//
//   NAMED(part)  the name of one of the kernel's functions
//   COST         a rough count of instructions for a vector
//   TRAITS       those below that hold for the op
//   INPUTS(X)    X(name, number, bytes, type in memory, type in a lane) for each; other lists of operands are alike
//   FIELDS(X)    X(name, type in a lane) for each field of a fold's state
#pragma once

#define OP(trait) (((TRAITS | PASS_TRAITS) & (trait)) != 0)
#define PASS_TRAITS 0  // but in a row kernel, each of whose passes is a fold

#define IS_COSTLY (1 << 0)  // its loops outlast their loads

// Of a map.
#define STREAMS (1 << 1)   // its first output is stored in whole vectors, which can go past the caches
#define LOOKS_UP (1 << 2)  // it goes from one byte to another, and is worth a table

// Of a fold.
#define COMMUTES (1 << 3)
#define IS_SEQUENTIAL (1 << 4)       // it takes its elements one at a time
#define READS_INDEX (1 << 5)
#define SHORTENS_POSITIONS (1 << 6)  // to 32 bits
#define APPENDS (1 << 7)             // it has `append`, which is cheaper than `apply`
#define CHOOSES (1 << 8)             // it has `beats`, since `append` takes all of one side
#define FOLDS_IN_BLOCKS (1 << 9)     // so that rounding errors don't pile up
#define WIDENS (1 << 10)             // it has the type `wide`, in which a state is held between blocks
#define HALVES (1 << 11)             // what runs between blocks has half the lanes

// Of a scan.
#define SCANS (1 << 12)
#define EXCLUDES (1 << 13)     // each element from its own result
#define REVERSES (1 << 14)
#define COMPENSATES (1 << 15)  // the rounding of the fields in FLOAT_SUMS(X)

// Of a row kernel. PER_SLOT has a bit for each operand that has one element for a row.
#define BEGINS (1 << 16)         // it has `begin`, which loads those
#define FINISHES (1 << 17)       // it has `finish`, which stores them
#define WRITES_ROWS (1 << 18)    // it has `write_at`
#define HAS_POSITIONS (1 << 19)  // some pass reads `index`
#define IS_LAST (1 << 20)        // of its passes

// Of a rolling or a grouped fold.
#define READS_COUNT (1 << 21)   // in `read`
#define NEEDS_COUNTS (1 << 22)  // there or in `write`

// Of a mesh op.
#define WRITES_DATA (1 << 23)
#define ADDS (1 << 24)

#define KGEN_ONE(...) +1
#define KGEN_COUNT(list) (0 list(KGEN_ONE))

// What comes of X(...) for each operand, without the comma that the first one starts with.
#define KGEN_ARGUMENTS(...) KGEN_BUT_FIRST(__VA_ARGS__)
#define KGEN_BUT_FIRST(nothing, ...) __VA_ARGS__

// What comes of X(...) for the first operand. Each must end in a comma.
#define KGEN_FIRST(...) KGEN_FIRST_OF(__VA_ARGS__)
#define KGEN_FIRST_OF(first, ...) first

#define KGEN_SIZE(name, k, size, ...) size,
#define KGEN_PLACED_SIZE(name, k, size, ...) [k] = size,
#define KGEN_SIGNATURE(inputs_, outputs_) \
    {KGEN_COUNT(inputs_), KGEN_COUNT(outputs_), LANES, COST, {inputs_(KGEN_PLACED_SIZE) outputs_(KGEN_PLACED_SIZE)}}

// A first call compiles only the variants for its kind of layout. abi.h names those.
#ifndef KGEN_LAYOUTS
#define KGEN_LAYOUTS (~0)
#endif
#define KGEN_FOR(layouts, variant) \
    ((KGEN_LAYOUTS) & (layouts) ? NAMED(variant) : (__typeof__(&NAMED(variant)))KGEN_ABSENT)
