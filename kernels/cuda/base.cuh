// Rust's names for types, the structs that the CPU's kernels also use, and operations across a warp or a block.
//
// In all the kernels, every thread of a warp must reach each shuffle and vote, and every thread of a block must
// reach each barrier.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef int i32;
typedef long long i64;
typedef float f32;
typedef double f64;
template <class T> using Ptr = T*;

#define INLINE __device__ __forceinline__
#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)

#ifdef __CUDACC__
#define OUTLINE __device__ __noinline__

template <class T> INLINE T* dynamic_shared() {
    extern __shared__ __align__(16) u8 bytes[];
    return (T*)bytes;
}

INLINE void prefetch(const void* address) { asm volatile("prefetch.L2 [%0];" ::"l"(address)); }

// Adds atomically to global memory. Without the assumption, a pointer that was loaded from a table could refer
// to any kind of memory, and the compiler would emit an atomic that waits for its result.
INLINE void add_globally(u64* sum, u64 value) {
    __builtin_assume(__isGlobal(sum));
    atomicAdd(sum, value);
}
#endif

struct __align__(8) Gradient { f32 g, h; };
struct __align__(8) Scale { f32 g, h; };
// The fields are unsigned because the sums wrap, and signed overflow is undefined in C++.
struct __align__(16) GradientSum { u64 g, h; };
struct __align__(16) Node { f32 threshold; u32 test, left, set; };
struct __align__(16) TreeView { u64 first_node, first_value; u32 nodes, output, width, sets; };
struct Step { u32 node, right; f32 share; };
struct Path { u64 first_step; u32 steps, tree, leaf, groups; };
struct __align__(16) Points { f32 positions[4], weights[4]; };
struct Digits { u64 digits[69], non_finite; };

INLINE GradientSum operator+(GradientSum a, GradientSum b) { return {a.g + b.g, a.h + b.h}; }
INLINE GradientSum operator-(GradientSum a, GradientSum b) { return {a.g - b.g, a.h - b.h}; }

// Returns `a` if it is greater than `b`, and otherwise `b`. The result is `b` if either is NaN.
template <class T> INLINE T greater(T a, T b) { return a > b ? a : b; }
template <class T> INLINE T lesser(T a, T b) { return a < b ? a : b; }

constexpr u32 WARP = 32, ALL = ~0u;

INLINE u32 lane_id() { return threadIdx.x % WARP; }
INLINE u32 warp_id() { return threadIdx.x / WARP; }

// A grid-stride loop over the threads of the x axis.
#define FOR_EACH(index, count) \
    for (u32 index = blockIdx.x * blockDim.x + threadIdx.x; index < (count); index += gridDim.x * blockDim.x)
// A grid-stride loop over the blocks of the y axis.
#define FOR_EACH_LAYER(index, count) for (u32 index = blockIdx.y; index < (count); index += gridDim.y)

template <class T> INLINE T warp_sum(T value) {
    for (u32 step = 1; step < WARP; step *= 2) value += __shfl_xor_sync(ALL, value, step);
    return value;
}

// An inclusive prefix sum over the warp.
template <class T> INLINE T warp_scan(T value) {
    for (u32 step = 1; step < WARP; step *= 2) {
        T before = __shfl_up_sync(ALL, value, step);
        if (lane_id() >= step) value += before;
    }
    return value;
}

// A bitonic sort in which every comparison is ascending, so that `count` need not be a power of two.
INLINE void block_sort(u64* keys, u32 count) {
    for (u32 size = 2; size / 2 < count; size *= 2) {
        for (u32 gap = size / 2; gap > 0; gap /= 2) {
            __syncthreads();
            for (u32 pair = threadIdx.x;; pair += blockDim.x) {
                u32 low = 2 * pair - (pair & (gap - 1)), high = gap == size / 2 ? low ^ (size - 1) : low + gap;
                if (low >= count) break;
                if (high >= count) continue;
                u64 first = keys[low], second = keys[high];
                if (first > second) keys[low] = second, keys[high] = first;
            }
        }
    }
    __syncthreads();
}

// Shared memory has no native 64-bit atomic addition, so this adds two 32-bit halves. The thread whose addition
// wraps the low word adds the carry to the high one.
INLINE void add_in_halves(u32* low, u32* high, u64 value) {
    u32 old = atomicAdd(low, (u32)value);
    atomicAdd(high, (u32)(value >> 32) + (old + (u32)value < old));
}

// Tests a bit of a bitset, which is stored as its number of words followed by the words.
INLINE bool in_set(const u32* set, u32 index) { return index / 32 < set[0] && set[1 + index / 32] >> index % 32 & 1; }

INLINE u32 read_bin_index(const u8* at, u32 width) {
    return width == 1 ? *at : width == 2 ? *(const u16*)at : *(const u32*)at;
}
