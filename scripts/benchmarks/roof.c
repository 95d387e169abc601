// The least that a workload's bytes cost: a loop that only reads them, and writes as many as it does.
#include <stdbool.h>

#include "kgen/isa.h"
#include "runtime/pool.h"
#include "runtime/runtime.h"

enum { CHUNK = 64 << 10 };

typedef uint64_t vector __attribute__((vector_size(KGEN_VECTOR_BYTES)));

typedef struct {
    const char *from;
    char *to;
    int64_t bytes;  // of each stream
    int streams;    // that are read
    bool past_caches;
} job;

static void read_chunk(void *context, int64_t task, int worker)
{
    const job *j = context;
    const vector *from = (const vector *)(j->from + task * CHUNK);
    vector a = {0}, b = {0};
    for (size_t i = 0; i < CHUNK / sizeof a; i += 4) {
        a ^= from[i] ^ from[i + 1];
        b ^= from[i + 2] ^ from[i + 3];
    }
    volatile vector kept = a ^ b;
    (void)kept, (void)worker;
}

static void copy_chunk(void *context, int64_t task, int worker)
{
    const job j = *(const job *)context;
    const char *first = j.from, *last = j.from + (j.streams - 1) * j.bytes;
    for (int64_t i = task * CHUNK; i < (task + 1) * CHUNK; i += sizeof(vector)) {
        const vector v = *(const vector *)(first + i) + *(const vector *)(last + i);
        if (j.past_caches)
            kgen_stream_vector(j.to + i, &v, sizeof v);
        else
            *(vector *)(j.to + i) = v;
    }
    (void)worker;
}

// Both pointers are aligned to 64 bytes, and `to` may be null.
void roof(const char *from, char *to, int64_t bytes, int streams, int past_caches, int threads)
{
    job j = {from, to, bytes, streams, past_caches};
    kgen_parallel_for(bytes / CHUNK, threads, to ? copy_chunk : read_chunk, &j);
}
