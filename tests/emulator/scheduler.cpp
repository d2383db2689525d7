// Runs a grid one block at a time, with a fiber for each CUDA thread.
#include "scheduler.h"

#include <sys/mman.h>
#include <ucontext.h>

#include <cstdarg>
#include <cstdio>
#include <cstdlib>

uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {
namespace {

constexpr unsigned warp_size = 32, max_threads = 1024;
constexpr size_t stack_bytes = 1 << 20, guard_bytes = 1 << 16;

enum class State { ready, at_barrier, at_ballot, at_shuffle, returned };

struct Fiber {
    void* jump[5];
    bool started;
    State state;
    int line;
    unsigned mask, source_lane;
    Word offered, received;
};

Fiber fibers[max_threads];
void* scheduler_jump[5];
const Kernel* kernel;
const Word* arguments;
thread_local char fault[256];

// swapcontext makes a system call for each switch. The builtins do not, but must stay in separate functions.
__attribute__((noipa)) void jump_to(void** target) { __builtin_longjmp(target, 1); }

__attribute__((noipa)) void switch_to(void** target, void** from) {
    if (!__builtin_setjmp(from)) jump_to(target);
}

__attribute__((noipa)) void enter(const ucontext_t* context) {
    if (!__builtin_setjmp(scheduler_jump)) setcontext(context);
}

Word suspend(State state, int line, Word offered, unsigned mask = 0, unsigned source_lane = 0) {
    Fiber& self = fibers[threadIdx.x];
    self.state = state;
    self.line = line;
    self.offered = offered;
    self.mask = mask;
    self.source_lane = source_lane;
    switch_to(scheduler_jump, self.jump);
    return self.received;
}

void fiber_main() {
    for (;;) {
        kernel->invoke(arguments);
        suspend(State::returned, 0, 0);
    }
}

void resume(unsigned thread) {
    threadIdx = {thread, 0, 0};
    Fiber& fiber = fibers[thread];
    if (fiber.started) return switch_to(fiber.jump, scheduler_jump);

    void* stack = mmap(nullptr, stack_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED) perror("emulator: mmap"), abort();
    mprotect(stack, guard_bytes, PROT_NONE);
    ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = stack;
    context.uc_stack.ss_size = stack_bytes - thread % 64 * 320;  // staggered, or all share a few cache sets
    context.uc_link = nullptr;
    makecontext(&context, fiber_main, 0);
    fiber.started = true;
    enter(&context);
}

__attribute__((format(printf, 1, 2))) void report(const char* format, ...) {
    int used = snprintf(fault, sizeof fault, "in block %u, ", blockIdx.x);
    va_list values;
    va_start(values, format);
    vsnprintf(fault + used, sizeof fault - used, format, values);
    va_end(values);
}

bool waits_for_warp(const Fiber& fiber) {
    return fiber.state == State::at_ballot || fiber.state == State::at_shuffle;
}

// Completes the warp operation that `leader` waits at, if every live lane of its mask has arrived.
bool release_lanes(Fiber* warp, unsigned lanes, const Fiber leader) {
    unsigned present = 0, votes = 0;
    for (unsigned lane = 0; lane < lanes; ++lane) {
        if (!(leader.mask >> lane & 1) || warp[lane].state == State::returned) continue;
        if (warp[lane].state != leader.state || warp[lane].mask != leader.mask) return false;
        present |= 1u << lane;
        votes |= unsigned(warp[lane].offered != 0) << lane;
    }
    for (unsigned lane = 0; lane < lanes; ++lane) {
        if (!(present >> lane & 1)) continue;
        const unsigned source = warp[lane].source_lane;
        if (leader.state == State::at_ballot) {
            warp[lane].received = votes;
        } else if (present >> source & 1) {
            warp[lane].received = warp[source].offered;
        } else {
            report("the shuffle on line %d reads lane %u, which takes no part in it", leader.line, source);
            return false;
        }
        warp[lane].state = State::ready;
    }
    return present;
}

// Runs a warp until each lane has returned or reached a block barrier.
void run_warp(unsigned first, bool backwards) {
    Fiber* warp = fibers + first;
    const unsigned lanes = blockDim.x - first < warp_size ? blockDim.x - first : warp_size;
    for (bool released = true; released;) {
        for (unsigned step = 0; step < lanes; ++step) {
            const unsigned lane = backwards ? lanes - 1 - step : step;
            if (warp[lane].state == State::ready) resume(first + lane);
        }
        released = false;
        for (unsigned lane = 0; lane < lanes; ++lane) {
            if (waits_for_warp(warp[lane])) released |= release_lanes(warp, lanes, warp[lane]);
            if (*fault) return;
        }
    }
    for (unsigned lane = 0; lane < lanes; ++lane) {
        if (waits_for_warp(warp[lane]))
            return report("thread %u waits on line %d for lanes that never arrive", first + lane, warp[lane].line);
    }
    for (unsigned lane = 0; lane < lanes; ++lane) {
        if (warp[lane].state != warp[0].state)
            return report("part of warp %u returned, and the rest waits at the barrier on line %d",
                          first / warp_size, warp[lane].line + warp[0].line);
    }
}

// Lets the block pass its barrier. False when every thread has returned, or after a fault.
bool release_block() {
    int line = 0;
    unsigned votes = 0;
    for (unsigned thread = 0; thread < blockDim.x; ++thread) {
        const Fiber& fiber = fibers[thread];
        if (fiber.state != State::at_barrier) continue;
        if (line && line != fiber.line) {
            report("threads wait at different barriers, on lines %d and %d", line, fiber.line);
            return false;
        }
        line = fiber.line;
        votes += fiber.offered;
    }
    for (unsigned thread = 0; thread < blockDim.x; ++thread) {
        if (fibers[thread].state != State::at_barrier) continue;
        fibers[thread].received = votes;
        fibers[thread].state = State::ready;
    }
    return line;
}

void poison_shared_memory() {
    // NaN, then huge and hugely negative: fmax and fmin each hide two of the three.
    constexpr unsigned char patterns[] = {0xff, 0x7f, 0xfe};
    const unsigned char pattern = patterns[blockIdx.x % 3];
    // Not memset, in which AddressSanitizer would object to the gaps between the arrays.
    volatile char* byte = kernel->shared_begin;
    for (; byte < kernel->shared_end && reinterpret_cast<size_t>(byte) % sizeof(Word); ++byte) *byte = pattern;
    for (; byte + sizeof(Word) <= kernel->shared_end; byte += sizeof(Word))
        *reinterpret_cast<volatile Word*>(byte) = pattern * 0x0101010101010101ull;
    for (; byte < kernel->shared_end; ++byte) *byte = pattern;
}

void run_block() {
    poison_shared_memory();
    for (unsigned thread = 0; thread < blockDim.x; ++thread) fibers[thread].state = State::ready;
    // Either order alone would hide the missing barriers of one direction.
    const bool backwards = blockIdx.x % 2;
    const unsigned warps = (blockDim.x + warp_size - 1) / warp_size;
    do {
        for (unsigned step = 0; step < warps && !*fault; ++step)
            run_warp((backwards ? warps - 1 - step : step) * warp_size, backwards);
    } while (!*fault && release_block());
}

}  // namespace

const char* run(const Kernel& launched, unsigned blocks, unsigned threads, const Word* values) {
    kernel = &launched;
    arguments = values;
    gridDim = {blocks, 1, 1};
    blockDim = {threads, 1, 1};
    *fault = 0;
    for (unsigned block = 0; block < blocks && !*fault; ++block) {
        blockIdx = {block, 0, 0};
        run_block();
    }
    if (!*fault) return nullptr;
    for (Fiber& fiber : fibers) fiber.started = false;  // some are stuck inside the kernel
    return fault;
}

unsigned block_barrier(bool vote, int line) { return suspend(State::at_barrier, line, vote); }

unsigned warp_ballot(unsigned mask, bool vote, int line) { return suspend(State::at_ballot, line, vote, mask); }

Word warp_shuffle(unsigned mask, Word value, unsigned source_lane, int line) {
    return suspend(State::at_shuffle, line, value, mask, source_lane);
}

}  // namespace emulator
