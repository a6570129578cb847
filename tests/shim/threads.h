// Just enough of CUDA C++ to run the kernels on the host: threads, barriers, shuffles and atomics.
//
// A block's threads are fibers that take turns. A warp runs as far as it can before the next one
// starts, so a missing barrier shows. Blocks run one at a time, and so atomics need no care.

#include <math.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <utility>
#include <vector>

#define __device__
#define __global__
#define __forceinline__ inline
#define OUTLINE inline
#define __launch_bounds__(threads)
#define __align__(bytes) alignas(bytes)
#define __shared__ static

namespace shim {

constexpr unsigned MAX_THREADS = 1024;

struct Index { unsigned x, y; };
enum class Stop { Warp, Block, End };

[[noreturn]] inline void die(const char* cause) {
    fprintf(stderr, "CUDA shim: %s\n", cause);
    abort();
}

static Index thread_index, block_index, block_size, grid_size;
static std::function<void()> body;
static std::vector<long double> shared;
static jmp_buf fibers[MAX_THREADS], launcher;
// The shuffles of each thread so far, and its values in the last two.
static unsigned shuffles[MAX_THREADS];
static unsigned long long offers[2][MAX_THREADS];

// Lets the next thread run. This one goes on when its warp, or its block, has got to the same line.
inline void arrive(Stop stop, int line) {
    static int warp_line, block_line;
    const unsigned self = thread_index.x, lane = self % 32;
    if (lane == 0) warp_line = line;
    if (self == 0 && stop != Stop::Warp) block_line = line;
    if (line != warp_line || (stop != Stop::Warp && line != block_line)) die("threads wait at different places");
    if (_setjmp(fibers[self])) return;
    if (stop == Stop::End && self + 1 == block_size.x) _longjmp(launcher, 1);
    thread_index.x = stop == Stop::Warp && lane == 31 ? self - 31 : (self + 1) % block_size.x;
    _longjmp(fibers[thread_index.x], 1);
}

inline void start_fibers() {
    static ucontext_t contexts[MAX_THREADS], caller;
    for (thread_index.x = 0; thread_index.x < MAX_THREADS; thread_index.x++) {
        ucontext_t& context = contexts[thread_index.x];
        getcontext(&context);
        context.uc_stack.ss_size = 1 << 16;
        context.uc_stack.ss_sp = malloc(context.uc_stack.ss_size);
        makecontext(&context, [] {
            if (!_setjmp(fibers[thread_index.x])) setcontext(&caller);
            for (;;) body(), arrive(Stop::End, 0);
        }, 0);
        swapcontext(&caller, &context);
    }
}

inline void run_block() {
    memset(shared.data(), 0xa5, shared.size() * sizeof(shared[0]));
    thread_index.x = 0;
    if (!_setjmp(launcher)) _longjmp(fibers[0], 1);
}

inline void launch(Index grid, unsigned threads, size_t shared_bytes, std::function<void()> kernel) {
    if (!body) start_fibers();
    grid_size = grid, block_size = {threads, 1}, body = kernel;
    shared.resize((shared_bytes + sizeof(shared[0]) - 1) / sizeof(shared[0]));
    // Backwards, since no kernel may count on an order.
    for (block_index.y = grid.y; block_index.y-- > 0;) {
        for (block_index.x = grid.x; block_index.x-- > 0;) run_block();
    }
}

// The values of the whole warp.
inline const unsigned long long* exchange(unsigned long long value, int line) {
    unsigned long long* all = offers[shuffles[thread_index.x]++ % 2];
    all[thread_index.x] = value;
    arrive(Stop::Warp, line);
    return all + thread_index.x / 32 * 32;
}

inline unsigned ballot(bool vote, int line) {
    const unsigned long long* votes = exchange(vote, line);
    unsigned mask = 0;
    for (unsigned lane = 0; lane < 32; lane++) mask |= votes[lane] << lane;
    return mask;
}

template <class T> T shuffle(T value, unsigned from, int line) {
    const unsigned long long* all = exchange(value, line);
    return from < 32 ? (T)all[from] : value;
}

template <class To, class From> To same_bits(From from) {
    To to;
    memcpy(&to, &from, sizeof to);
    return to;
}

}  // namespace shim

#define threadIdx shim::thread_index
#define blockIdx shim::block_index
#define blockDim shim::block_size
#define gridDim shim::grid_size

#define __syncthreads() shim::arrive(shim::Stop::Block, __LINE__)
#define __syncwarp() shim::arrive(shim::Stop::Warp, __LINE__)
#define __ballot_sync(mask, vote) shim::ballot(vote, __LINE__)
#define __any_sync(mask, vote) (shim::ballot(vote, __LINE__) != 0)
#define __shfl_sync(mask, value, lane) shim::shuffle(value, lane, __LINE__)
#define __shfl_xor_sync(mask, value, bits) shim::shuffle(value, threadIdx.x % 32 ^ (bits), __LINE__)
#define __shfl_up_sync(mask, value, step) shim::shuffle(value, threadIdx.x % 32 - (step), __LINE__)

#define __trap() shim::die("a kernel has trapped")
#define __popc __builtin_popcount
#define __float_as_uint shim::same_bits<unsigned, float>
#define __uint_as_float shim::same_bits<float, unsigned>
#define __double_as_longlong shim::same_bits<long long, double>
#define __longlong_as_double shim::same_bits<double, long long>

// On a card, conversions saturate.
inline long long __float2ll_rz(float x) { return fabsf(x) < 0x1p63f ? (long long)x : x > 0 ? ~0ull >> 1 : 1ull << 63; }
inline unsigned __float2uint_rz(float x) { return x >= 0x1p32f ? ~0u : x > 0 ? (unsigned)x : 0; }

template <class T> T atomicAdd(T* sum, T value) { return (*sum += value) - value; }
template <class T> void atomicMax(T* most, T value) { *most = *most < value ? value : *most; }
template <class T> T atomicCAS(T* place, T expected, T value) { return *place == expected ? std::exchange(*place, value) : *place; }
template <class T> void atomicOr(T* bits, T value) { *bits |= value; }
template <class T> T* dynamic_shared() { return (T*)shim::shared.data(); }
inline void add_globally(unsigned long long* sum, unsigned long long value) { *sum += value; }
inline void prefetch(const void*) {}
