// What maps and stencils share. An op's inputs are ARRAYS(X), and NUMBERS(X) that are held in registers.
#pragma once

#define INPUTS(X) ARRAYS(X) NUMBERS(X)
#define OPERANDS(X) INPUTS(X) OUTPUTS(X)

enum { LEAD = KGEN_COUNT(INPUTS), LEAD_SIZE = KGEN_FIRST(OUTPUTS(KGEN_SIZE)) };  // the first output
enum { OPERAND_COUNT = KGEN_COUNT(OPERANDS) };

#define HELD(name, k, size, memory, lane) v##lane name;
typedef struct { NUMBERS(HELD) char unused; } numbers;

// `vectors` has room for each input.
KGEN_INLINE numbers load_numbers(const kgen_run *run, kgen_words *vectors)
{
#define LOAD_NUMBER(name, k, size, memory, lane) load_##memory(kgen_number(run[k], &vectors[k], size)),
    return (numbers){NUMBERS(LOAD_NUMBER) 0};
}

KGEN_INLINE results compute_at(const kgen_run *run, const numbers *held, int64_t i)
{
#define LOAD(name, k, size, memory, lane) , load_##memory(kgen_at(run[k], i))
#define NUMBER(name, ...) , held->name
    return compute(KGEN_ARGUMENTS(ARRAYS(LOAD) NUMBERS(NUMBER)));
}

KGEN_INLINE void store_at(const kgen_run *run, int64_t i, results r)
{
#define STORE_AT(name, k, size, memory, lane) store_##memory(run[k].data + i * size, r.name);
    OUTPUTS(STORE_AT)
}

// One row of each operand, for `run[OPERAND_COUNT]`.
#define COPIED(name, k, ...) [k] = run[k],
#define SPREAD(name, k, size, ...) [k] = kgen_spread(kgen_from_row(top[k], row), &vectors[k], size),
#define FROM_ROW(name, k, ...) [k] = kgen_from_row(top[k], row),

static void NAMED(broadcast)(const kgen_run *run, int64_t rows, int64_t n, bool streams);  // the skeleton's own

static void NAMED(contiguous)(const kgen_run *run, int64_t n)
{
    NAMED(broadcast)(run, 1, n, false);
}

static void NAMED(strided)(const kgen_run *run, int64_t n)
{
#define BUFFER(name, k, size, ...) _Alignas(64) char buffer##k[STRIDED_CHUNK * size];
#define BUFFERED(name, k, size, ...) [k] = kgen_dense(buffer##k, size),
#define GATHER(name, k, size, ...) kgen_gather(buffer##k, run[k], done, part, size);
#define SCATTER(name, k, size, ...) kgen_scatter(run[k], done, buffer##k, part, size);
    ARRAYS(BUFFER) OUTPUTS(BUFFER)
    const kgen_run buffers[] = {ARRAYS(BUFFERED) NUMBERS(COPIED) OUTPUTS(BUFFERED)};
    for (int64_t done = 0; done < n; done += STRIDED_CHUNK) {
        const int64_t part = kgen_min(n - done, STRIDED_CHUNK);
        ARRAYS(GATHER)
        NAMED(contiguous)(buffers, kgen_whole_vectors(part));
        OUTPUTS(SCATTER)
    }
}

#ifdef INTERLEAVED
#include "interleaved.h"
#endif

const kgen_map_kernel NAMED(kernel) = {
    .signature = KGEN_SIGNATURE(INPUTS, OUTPUTS),
    .contiguous = NAMED(contiguous),
    .strided = NAMED(strided),
    .broadcast = NAMED(broadcast),
#ifdef INTERLEAVED
    .interleaved = {NAMED(interleaved), INTERLEAVED, SPACING},
#endif
};
