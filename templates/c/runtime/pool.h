// A pool of threads that survives fork, and sleeps when there is no work.
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "kgen/linkage.h"

void kgen_set_num_threads(int threads);

// The threads of the host's OpenMP runtime, which spin after their own work, and so would fight with the pool's.
typedef struct {
    void (*parallel)(void (*)(void *), void *, unsigned threads, unsigned flags);  // GOMP_parallel, or null for the pool
    int (*thread_number)(void);                                                    // omp_get_thread_num
} kgen_team;

// The calling thread's jobs go to so many of those from now on. With 0 they are the pool's again.
void kgen_use_team(const kgen_team *team, int threads);

// `worker` is below the number of threads asked for, and no two tasks with one worker run at once.
typedef void kgen_task_fn(void *context, int64_t task, int worker);

// How many threads are worth waking for so many tasks, of about `work` instructions in all.
int kgen_threads_for(int64_t tasks, double work);

// The same, if they were awake already.
int kgen_most_threads(int64_t tasks, double work);

// Runs the tasks 0 to tasks - 1, in any order, and returns when all are done. The calling thread takes part.
// Where there are several tasks, they may store past the caches.
void kgen_parallel_for(int64_t tasks, int threads, kgen_task_fn *run, void *context);

// As aligned_alloc to a cache line. Much memory comes in huge pages, which take far fewer faults and lookups.
void *kgen_allocate(size_t bytes);

// Waits for a running task to set `value` to `wanted`.
void kgen_wait_for(_Atomic int64_t *value, int64_t wanted);
