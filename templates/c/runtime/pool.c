#define _DEFAULT_SOURCE
#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

#include "kgen/isa.h"
#include "runtime.h"

enum { MAX_THREADS = 256 };

// Each thread starts on its own share of the tasks, where its cache may still be warm, and then
// helps with the others'.
typedef struct {
    _Alignas(64) _Atomic int64_t next;
    int64_t end;
} share;

static struct {
    atomic_bool taken;  // by a caller; others then work alone
    _Atomic int workers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
    _Atomic int64_t sleepers;

    // The job. A worker reads it only after raising `inside` and then seeing `open`, so the caller
    // never waits for one that is slow to wake.
    _Alignas(64) _Atomic int64_t open;  // its number, or 0 between jobs
    _Atomic int64_t inside;
    int64_t jobs;
    int threads;
    kgen_task_fn *run;
    void *context;
    uint64_t float_mode;  // the caller's, so that it makes no difference which thread runs a task
    share shares[MAX_THREADS];
} pool = {.lock = PTHREAD_MUTEX_INITIALIZER, .wake = PTHREAD_COND_INITIALIZER};

static _Atomic int thread_limit = 1;

void kgen_set_num_threads(int threads)
{
    thread_limit = threads < 1 ? 1 : threads > MAX_THREADS ? MAX_THREADS : threads;
}

static _Thread_local kgen_team host;
static _Thread_local int host_threads;

void kgen_use_team(const kgen_team *team, int threads)
{
    host = threads ? *team : (kgen_team){NULL, NULL};
    host_threads = threads;
}

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

// A small job wakes the workers only if it follows another closely: then more are likely to come.
static bool is_worth_waking(double work)
{
    static _Atomic int64_t last;
    if (work >= WORK_TO_WAKE || host.parallel || (pool.workers && !pool.sleepers))
        return true;
    const int64_t now = nanoseconds();
    return now - atomic_exchange(&last, now) < SPIN_NANOSECONDS;
}

int kgen_most_threads(int64_t tasks, double work)
{
    int threads = host_threads ? (int)kgen_min(host_threads, MAX_THREADS) : thread_limit;
    if (threads > work / WORK_PER_THREAD)
        threads = (int)(work / WORK_PER_THREAD);
    return (int)kgen_max(1, kgen_min(threads, tasks));
}

int kgen_threads_for(int64_t tasks, double work)
{
    const int threads = kgen_most_threads(tasks, work);
    return threads > 1 && is_worth_waking(work) ? threads : 1;
}

void *kgen_allocate(size_t bytes)
{
    enum { PAGE = 64 << 10, HUGE_BYTES = 4 << 20 };  // a multiple of any page's size
    char *memory = aligned_alloc(64, bytes);
#ifdef MADV_HUGEPAGE
    if (memory && bytes >= HUGE_BYTES)
        madvise(memory + -(uintptr_t)memory % PAGE, bytes / PAGE * PAGE - PAGE, MADV_HUGEPAGE);
#endif
    return memory;
}

void kgen_wait_for(_Atomic int64_t *value, int64_t wanted)
{
    for (int64_t spins = 0; *value != wanted; spins++) {
        if (spins < 2000)
            kgen_pause();
        else
            sched_yield();
    }
}

// Each claim stalls the loads in flight, so tasks are claimed in batches, which shrink towards the end.
static void work_off(share *mine, int worker)
{
    for (int64_t left; (left = mine->end - mine->next) > 0;) {
        const int64_t batch = (left + CLAIMS - 1) / CLAIMS, first = atomic_fetch_add(&mine->next, batch);
        for (int64_t task = first, end = kgen_min(first + batch, mine->end); task < end; task++)
            pool.run(pool.context, task, worker);
    }
}

static void take_tasks(int worker)
{
    for (int i = 0; i < pool.threads; i++)
        work_off(&pool.shares[(worker + i) % pool.threads], worker);
    kgen_stream_fence();
}

// The number of an open job other than `done`. Spins until `deadline`, and then sleeps.
static int64_t next_job(int64_t done, int64_t deadline)
{
    for (;;) {
        for (int i = 0; i < 64; i++, kgen_pause()) {
            const int64_t job = pool.open;
            if (job && job != done)
                return job;
        }
        if (nanoseconds() < deadline)
            continue;
        pthread_mutex_lock(&pool.lock);
        pool.sleepers++;
        const int64_t job = pool.open;
        if (!job || job == done)
            pthread_cond_wait(&pool.wake, &pool.lock);
        pool.sleepers--;
        pthread_mutex_unlock(&pool.lock);
        deadline = nanoseconds() + SPIN_NANOSECONDS;  // a job that was missed is seldom the last
    }
}

static void *work(void *number)
{
    const int worker = (int)(intptr_t)number;
    for (int64_t job = 0, deadline = 0;;) {
        job = next_job(job, deadline);
        pool.inside++;
        const bool wanted = pool.open == job && worker < pool.threads;
        if (wanted) {
            kgen_set_float_mode(pool.float_mode);
            take_tasks(worker);
        }
        pool.inside--;
        deadline = wanted ? nanoseconds() + SPIN_NANOSECONDS : 0;
    }
    return NULL;
}

static void work_in_team(void *team)
{
    const int worker = ((const kgen_team *)team)->thread_number();
    if (worker < pool.threads) {
        const uint64_t own_mode = kgen_float_mode();
        kgen_set_float_mode(pool.float_mode);
        take_tasks(worker);
        kgen_set_float_mode(own_mode);
    }
}

// Only the thread that forked lives on in the child.
static void forget_workers(void)
{
    pool.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    pool.wake = (pthread_cond_t)PTHREAD_COND_INITIALIZER;
    pool.workers = 0;
    pool.sleepers = pool.open = pool.inside = 0;
    pool.taken = false;
}

__attribute__((constructor)) static void watch_for_fork(void)
{
    pthread_atfork(NULL, NULL, forget_workers);
}

// Workers block every signal, which leaves those to the host's threads. If one cannot be started,
// the others take its share.
static void start_workers(int count)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t thread; pool.workers < count; pool.workers++) {
        if (pthread_create(&thread, NULL, work, (void *)(intptr_t)(pool.workers + 1)))
            break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void run_in_pool(void)
{
    if (pool.workers < pool.threads - 1)
        start_workers(pool.threads - 1);
    pool.open = ++pool.jobs;
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.lock);
        pthread_mutex_unlock(&pool.lock);  // whoever counts as a sleeper is waiting by now
        pthread_cond_broadcast(&pool.wake);
    }
    take_tasks(0);
    pool.open = 0;
    kgen_wait_for(&pool.inside, 0);
}

void kgen_parallel_for(int64_t tasks, int threads, kgen_task_fn *run, void *context)
{
    if (threads == 1 || atomic_exchange(&pool.taken, true)) {
        for (int64_t task = 0; task < tasks; task++)
            run(context, task, 0);
        if (tasks > 1)
            kgen_stream_fence();
        return;
    }
    pool.threads = threads;
    pool.run = run;
    pool.context = context;
    pool.float_mode = kgen_float_mode();
    for (int i = 0; i < threads; i++) {
        atomic_store_explicit(&pool.shares[i].next, tasks * i / threads, memory_order_relaxed);
        pool.shares[i].end = tasks * (i + 1) / threads;
    }
    if (host.parallel)  // a smaller team would end the threads that it leaves out
        host.parallel(work_in_team, &host, (unsigned)host_threads, 0);
    else
        run_in_pool();
    pool.taken = false;
}
