// What a module, the scheduler and the stand-in driver know of each other.
#pragma once

struct uint3 {
    unsigned x, y, z;
};
extern "C" uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

using Word = unsigned long long;

struct Kernel {
    void (*invoke)(const Word* arguments);
    unsigned parameters;
    char *shared_begin, *shared_end;
};

// Runs the whole grid. Returns the description of a fault, or null.
const char* run(const Kernel& kernel, unsigned blocks, unsigned threads, const Word* arguments);

// These suspend the calling CUDA thread until its peers arrive.
unsigned block_barrier(bool vote, int line);  // counts the true votes
unsigned warp_ballot(unsigned mask, bool vote, int line);
Word warp_shuffle(unsigned mask, Word value, unsigned source_lane, int line);

}  // namespace emulator
