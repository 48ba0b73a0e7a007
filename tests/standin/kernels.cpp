// Runs the shipped PTX, as ptx.py translates it. Threads that meet at a barrier run as fibers.
#include "fibers.hpp"

#include <fenv.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

#include <initializer_list>
#include <utility>

#include "silicon.h"

#ifdef _WIN32  // The DLL takes its mathematics from Windows's UCRT, whose number for this is not MinGW's.
#undef FE_DOWNWARD
#define FE_DOWNWARD 0x100
#endif

extern "C" int lean;
extern "C" Silicon silicon;

namespace {

struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
struct Fiber { Stack stack; bool done; } fibers[1024];
void (*thread_body)(void **);
void **thread_arguments;

void barrier() { fibers[threadIdx.x].stack.leave(); }

// A register holds bits, and each instruction says what they mean.
template <class T> T as(uint64_t held) {
    T value;
    memcpy(&value, &held, sizeof value);
    return value;
}

template <class T> uint64_t bits(T value) {
    uint64_t held = 0;
    memcpy(&held, &value, sizeof value);
    return held;
}

float fma_down(volatile float a, float b, float c) {
    fesetround(FE_DOWNWARD);
    volatile float result = fmaf(a, b, c);
    fesetround(FE_TONEAREST);
    return result;
}

// `lean` has a sign for each of the two approximate instructions: bit 0 for rcp, and 1 for ex2.
float approximate(double exact, int ulps) {
    float rounded = exact;
    if (!isnormal(rounded)) return fabsf(rounded) < 1 ? 0 : rounded;
    return lean < 0 ? rounded : as<float>(bits(rounded) + (lean & ulps ? ulps : -ulps));
}

#include "tensor_core.hpp"

unsigned smid() { return blockIdx.x % silicon.multiprocessors; }

void run_threads_forever() {
    for (;;) {
        thread_body(thread_arguments);
        fibers[threadIdx.x].done = true;
        barrier();
    }
}

// Runs one thread up to its next barrier or its end.
void advance(unsigned thread) {
    threadIdx.x = thread;
    fibers[thread].stack.enter(run_threads_forever);
}

void run_block() {
    for (unsigned thread = 0; thread < blockDim.x; thread++) fibers[thread].done = false;
    advance(0);
    if (fibers[0].done) {  // All threads meet a barrier or none does, so the rest need no fiber.
        for (threadIdx.x = 1; threadIdx.x < blockDim.x; threadIdx.x++) thread_body(thread_arguments);
        return;
    }
    for (unsigned thread = 1; thread < blockDim.x; thread++) advance(thread);
    while (!fibers[0].done)
        for (unsigned thread = 0; thread < blockDim.x; thread++) advance(thread);
}

template <auto kernel> void launch(unsigned groups, unsigned group_size, void **arguments) {
    thread_body = kernel;
    thread_arguments = arguments;
    gridDim.x = groups;
    blockDim.x = group_size;
    for (blockIdx.x = 0; blockIdx.x < groups; blockIdx.x++) run_block();
}

// The blocks of tensor.ptx all do the same. So that a check stays quick, the last one's records
// stand for those of all but the first and a faulty one, unless the card says to run them all.
template <auto kernel> void launch_alike(unsigned groups, unsigned group_size, void **arguments) {
    struct Record { uint64_t place, hash; } *records = *(Record **)arguments[1];
    unsigned each = group_size / 32;
    double operations = 0;
    thread_body = kernel;
    thread_arguments = arguments;
    gridDim.x = groups;
    blockDim.x = group_size;
    for (blockIdx.x = groups; blockIdx.x--;) {
        if (silicon.runs_every_block || blockIdx.x % (groups - 1) == 0 || blockIdx.x == silicon.faulty_block) {
            for (Warp &warp : warps) warp.instructions = 0;
            silicon.operations = 0;
            run_block();
            operations = silicon.operations;
        } else {
            for (unsigned warp = 0; warp < each; warp++) {
                records[blockIdx.x * each + warp].place = smid() + 1;
                records[blockIdx.x * each + warp].hash += records[(groups - 1) * each + warp].hash;
            }
        }
    }
    silicon.operations = operations * groups;
}

}  // namespace

#include "translated.h"

extern "C" void (*find_kernel(const char *name))(unsigned, unsigned, void **) {
#define X(launcher, kernel) if (!strcmp(name, #kernel)) return launcher<kernel>;
    KERNELS
    return nullptr;
}
