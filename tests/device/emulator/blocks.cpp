// Runs a launch on the CPU. A block's threads are fibers that yield at barriers and warp shuffles.
//
// Warps take turns in a shuffled order, each running on to the next barrier, so that a missing one
// shows. Several blocks run at once on threads of the host, so that a broken look-back does.
#include <sched.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>
#include <vector>

#include "launch.h"

struct emulated_index { unsigned x; };
extern "C" {
__thread emulated_index threadIdx, blockIdx;
}

// Saves the registers that a call must keep, and goes on from another stack.
extern "C" void switch_stack(void **from, void *to);
asm(".text\nswitch_stack:\n"
    "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
    "mov %rsp, (%rdi); mov %rsi, %rsp\n"
    "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp\n"
    "pop %rax; jmp *%rax");

namespace {

constexpr int WARP = 32, MAX_THREADS = 256, STACK = (64 << 10) + 192, WORKERS = 4;
enum Wait { AT_SHUFFLE, AT_BARRIER, DONE };

struct Block {
    void *scheduler, *fiber[MAX_THREADS];
    Wait wait;  // of the fiber that has just yielded
    unsigned offered[WARP], exchanged[WARP];
    alignas(16) char stacks[MAX_THREADS][STACK];
};

Block blocks[WORKERS];
__attribute__((tls_model("initial-exec"))) __thread Block *block;

[[noreturn]] void fail(const char *problem)
{
    std::fprintf(stderr, "emulator: %s\n", problem);
    std::abort();
}

void yield(Wait wait)
{
    block->wait = wait;
    switch_stack(&block->fiber[threadIdx.x], block->scheduler);
}

// A fiber starts as if called with the parameter, a struct, which lies on its stack. Kernels don't
// change theirs, so one copy serves all the blocks of a launch.
extern "C" void fiber_loop();
extern "C" void fiber_done() { yield(DONE); }
asm(".text\nfiber_loop: call *%rbx; call fiber_done@PLT; jmp fiber_loop");

void prepare_fibers(const Launch &launch)
{
    for (unsigned t = 0; t < launch.threads; t++) {
        char *parameter = block->stacks[t] + STACK - (launch.parameter.size() + 15) / 16 * 16;
        std::memcpy(parameter, launch.parameter.data(), launch.parameter.size());
        void **frame = reinterpret_cast<void **>(parameter) - 7;
        frame[4] = launch.kernel;  // rbx
        frame[6] = reinterpret_cast<void *>(fiber_loop);
        block->fiber[t] = frame;
    }
}

// Runs a warp until it has ended or is at a barrier.
Wait run_warp(unsigned first)
{
    for (;;) {
        int waiting[3] = {};
        for (unsigned lane = 0; lane < WARP; lane++) {
            threadIdx.x = first + lane;
            switch_stack(&block->scheduler, block->fiber[first + lane]);
            waiting[block->wait]++;
        }
        if (waiting[block->wait] != WARP)
            fail("the lanes of a warp have parted at a shuffle or a barrier");
        if (block->wait != AT_SHUFFLE)
            return block->wait;
        std::memcpy(block->exchanged, block->offered, sizeof block->offered);
    }
}

void run_block(std::vector<unsigned> &warps, std::minstd_rand &random)
{
    for (size_t ended = 0; ended < warps.size();) {
        std::shuffle(warps.begin(), warps.end(), random);
        for (unsigned warp : warps)
            ended += run_warp(warp * WARP) == DONE;
        if (ended && ended < warps.size())
            fail("some warps have ended while others wait at a barrier");
        if (!ended && random() % 4 == 0)
            sched_yield();  // so that blocks overlap even on one core
    }
}

}  // namespace

void Launch::run() const
{
    static const int limit = std::getenv("EMULATOR_ONE_BLOCK") ? 1 : WORKERS;
    static std::atomic<unsigned> seed;
    if (threads > MAX_THREADS || threads % WARP)
        fail("a block must be up to 8 whole warps");
    std::atomic<unsigned> next = 0;
    const auto work = [&](int worker) {
        std::minstd_rand random(++seed);
        std::vector<unsigned> warps(threads / WARP);
        std::iota(warps.begin(), warps.end(), 0);
        block = &::blocks[worker];
        prepare_fibers(*this);
        for (unsigned taken; (taken = next++) < grid;) {
            blockIdx.x = grid - 1 - taken;  // no order of blocks is promised
            run_block(warps, random);
        }
    };
    std::vector<std::thread> others;
    for (int worker = 1; worker < limit && 2u * worker < grid; worker++)
        others.emplace_back(work, worker);
    work(0);
    for (std::thread &other : others)
        other.join();
}

extern "C" void __syncthreads() { yield(AT_BARRIER); }
extern "C" void __nanosleep(unsigned) { sched_yield(); }

extern "C" const unsigned *emulator_exchange(unsigned mask, unsigned word)
{
    if (mask != ~0u)
        fail("only shuffles of whole warps are emulated");
    block->offered[threadIdx.x % WARP] = word;
    yield(AT_SHUFFLE);
    return block->exchanged;
}

// Newton's method, on erf near 0 and on the logarithm of erfc elsewhere.
extern "C" double emulator_erfcinv(double complement, double x)
{
    if (!(complement > 0))
        return complement == 0 ? INFINITY : NAN;
    long double y = x < 0.5 ? x : std::sqrt(-std::log(complement));
    for (int step = 0; step < 6; step++) {
        const long double slope = 2 / std::sqrt(M_PIl) * std::exp(-y * y);
        y += (x < 0.5 ? x - std::erf(y) : std::log(std::erfc(y) / complement) * std::erfc(y)) / slope;
    }
    return double(y);
}
