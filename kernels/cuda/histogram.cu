// Partitioning a page's rows and building their histograms.
//
// A thread block sums one strip of columns for one node at a time, in shared memory. Each thread of a warp
// takes one column of a row and has a memory bank to itself, so atomics never collide within a warp.
//
// With few nodes, `accumulate` walks each row down its tree itself. With many, that would walk every row once
// for each node, so `count_rows` and `list_rows` first sort the rows by node.

KERNEL(256) clear_histograms(ClearHistograms args) {
    FOR_EACH_LAYER(target, args.count) {
        FOR_EACH(bin, args.bins) args.targets[target].histogram[bin] = {0, 0};
    }
}

// Loops over this thread block's share of the rows. `count_rows` and `list_rows` must divide the rows in the
// same way.
#define FOR_BLOCK_ROWS(row, rows)                                                             \
    for (u32 share = ((rows) + gridDim.x - 1) / gridDim.x, row = blockIdx.x * share + threadIdx.x, \
             end = lesser((blockIdx.x + 1) * share, (rows));                                \
         row < end; row += blockDim.x)

// Finds each row's target in each tree, and counts the rows of each target.
KERNEL(512) count_rows(CountRows args) {
    __shared__ u32 counts[MAX_TARGETS];
    const Lists& lists = args.lists;
    for (u32 at = threadIdx.x; at < lists.count; at += blockDim.x) counts[at] = 0;
    __syncthreads();
    FOR_BLOCK_ROWS(row, args.page.rows) {
        for (u32 tree = 0; tree < args.trees.count; tree++) {
            u32 target = lesser(descend(args.page, args.trees, tree, row).target - lists.first, lists.count);
            lists.targets[(u64)tree * args.page.pitch + row] = target;
            if (target < lists.count) atomicAdd(&counts[target], 1u);
        }
    }
    __syncthreads();
    // Within each target's list, this block's rows follow those of the blocks that got here earlier.
    for (u32 at = threadIdx.x; at < lists.count; at += blockDim.x) {
        lists.offsets[blockIdx.x * lists.count + at] = counts[at] ? atomicAdd(&lists.totals[at], counts[at]) : 0;
    }
}

// Lists the rows of each target. Their order varies from run to run, which cannot change a sum of integers.
KERNEL(512) list_rows(ListRows args) {
    __shared__ u32 next[MAX_TARGETS];
    const Lists& lists = args.lists;
    if (warp_id() == 0) {
        for (u32 first = 0, before = 0; first <= lists.count; first += WARP) {
            u32 at = first + lane_id(), own = at < lists.count ? lists.totals[at] : 0, end = before + warp_scan(own);
            if (at < lists.count) next[at] = end - own + lists.offsets[blockIdx.x * lists.count + at];
            if (at <= lists.count && blockIdx.x == 0) lists.starts[at] = end - own;
            before = __shfl_sync(ALL, end, WARP - 1);
        }
    }
    __syncthreads();
    FOR_BLOCK_ROWS(row, args.page.rows) {
        for (u32 tree = 0; tree < args.trees; tree++) {
            u32 target = lists.targets[(u64)tree * args.page.pitch + row];
            if (target < lists.count) lists.rows[atomicAdd(&next[target], 1u)] = row;
        }
    }
}

// Converts a gradient to fixed point, by scaling and truncating. A positive hessian becomes at least 1.
INLINE GradientSum quantize(Gradient gradient, Scale scale) {
    i64 g = __float2ll_rz(gradient.g * scale.g), h = __float2ll_rz(gradient.h * scale.h);
    return {(u64)g, (u64)(gradient.h > 0.0f ? greater(h, 1ll) : h)};
}

INLINE void add_globally(GradientSum* bin, GradientSum value) {
    add_globally(&bin->g, value.g);
    add_globally(&bin->h, value.h);
}

// Adds the warp's total to a root's first bin.
INLINE void add_total(GradientSum* histogram, GradientSum own) {
    own = {warp_sum(own.g), warp_sum(own.h)};
    if (lane_id() == 0) add_globally(histogram, own);
}

// A warp's rows and their gradients. Each thread loads one row into this, and then all the threads read every
// row.
struct Staged {
    GradientSum gradients[WARP];
    u32 rows[WARP];
};
static_assert(sizeof(Staged) == STAGED_BYTES, "the host sizes shared memory by this");

// A unit of work: some rows of one node, for one strip and one output.
struct Segment {
    Strip strip;
    Target target;
    // The target's index.
    u32 number;
    u32 lane;
    GradientSum* histogram;
    // A range of the list of rows if there is one, and otherwise a range of the page's rows.
    u32 begin, end;
    bool with_total;
};

// Where bins are summed. In shared memory, a bin is four words that are `slots` apart. `SharedBytes` is the
// common case of one-byte indices and a full warp of slots, which is compiled with those as constants.
enum class Bins { Global, Shared, SharedBytes };

template <Bins BINS> INLINE void sum_rows(const Accumulate& args, const Segment& segment, Staged& staged, u32* words) {
    constexpr u32 UNROLL = BINS == Bins::SharedBytes ? 8 : 2;
    const Page& page = args.page;
    const Strip& strip = segment.strip;
    const u32 slots = BINS == Bins::SharedBytes ? WARP : strip.slots, width = BINS == Bins::SharedBytes ? 1 : strip.width;
    // A strip narrower than the warp takes several rows at once. Each goes into its own copy of the bins if
    // there are enough slots.
    const u32 at_once = WARP / strip.columns, place = lane_id() % strip.columns, row_slot = lane_id() / strip.columns;
    const Column column = args.columns[strip.first_column + place];
    const bool sampled = !segment.target.features || segment.target.features[column.feature];
    if (!__any_sync(ALL, sampled) && !segment.with_total) return;
    if (BINS != Bins::Global) words += row_slot % (slots / strip.columns) * strip.columns + place;
    const u8* strip_indices = page.bin_indices + (u64)strip.before * page.pitch + strip.byte;
    const u8* column_indices = strip_indices + place * width;
    const Gradient* gradients = page.gradients + (u64)segment.lane * page.pitch;
    const Scale scale = args.scales[segment.lane];
    GradientSum total = {0, 0};

    for (u32 first = segment.begin + warp_id() * WARP; first < segment.end; first += blockDim.x) {
        u32 row = first + lane_id();
        bool is_in_node = row < segment.end;
        if (is_in_node && args.rows) {
            row = args.rows[row];
        } else if (is_in_node && !segment.target.is_root) {
            is_in_node = descend(page, args.trees, segment.target.tree, row).target == segment.number;
        }
        GradientSum gradient = {0, 0};
        if (is_in_node) {
            prefetch(strip_indices + (u64)row * strip.stride);
            gradient = quantize(gradients[row], scale);
        }
        total = total + gradient;
        const u32 present = __ballot_sync(ALL, (gradient.g | gradient.h) != 0);
        if (present >> lane_id() & 1) {
            u32 at = __popc(present & ((1u << lane_id()) - 1));
            staged.gradients[at] = gradient, staged.rows[at] = row;
        }
        __syncwarp();
        const u32 count = sampled && row_slot < at_once ? __popc(present) : 0;
        for (u32 next = row_slot; next < count; next += UNROLL * at_once) {
            // All the loads come first, so that they overlap.
            u32 loaded[UNROLL];
#pragma unroll
            for (u32 step = 0; step < UNROLL; step++) {
                u32 at = lesser(next + step * at_once, count - 1);
                loaded[step] = read_bin_index(column_indices + (u64)staged.rows[at] * strip.stride, width);
            }
            // This check depends on every loaded index, which keeps the compiler from moving a load down among
            // the atomics.
            u32 highest = 0;
#pragma unroll
            for (u32 step = 0; step < UNROLL; step++) highest = greater(highest, loaded[step]);
            if (highest >= strip.max_bins) __trap();
#pragma unroll
            for (u32 step = 0; step < UNROLL; step++) {
                // Steps past the last row add zero, which costs less than a branch for each row.
                const u32 at = next + step * at_once;
                const GradientSum add = at < count ? staged.gradients[at] : GradientSum{0, 0};
                if (BINS == Bins::Global) {
                    add_globally(segment.histogram + column.first_bin + loaded[step], add);
                } else {
                    u32* bin = words + loaded[step] * 4 * slots;
                    add_in_halves(bin, bin + slots, add.g);
                    add_in_halves(bin + 2 * slots, bin + 3 * slots, add.h);
                }
            }
        }
        __syncwarp();
    }
    if (segment.with_total) add_total(segment.histogram, total);
}

// Moves the sums from shared memory to the histogram. Four neighbouring threads add to adjacent words, so that
// their accesses coalesce.
INLINE void flush_bins(const Accumulate& args, const Segment& segment, u32* words) {
    const Strip& strip = segment.strip;
    for (u32 place = lane_id() / 4; place < strip.columns; place += WARP / 4) {
        u64* sums = &segment.histogram[args.columns[strip.first_column + place].first_bin].g;
        for (u32 at = 4 * warp_id() + lane_id() % 4; at < 2 * strip.max_bins; at += 4 * (blockDim.x / WARP)) {
            u64 sum = 0;
            for (u32 slot = place; slot < strip.slots; slot += strip.columns) {
                u32* low = words + at * 2 * strip.slots + slot;
                sum += low[0] + ((u64)low[strip.slots] << 32);
                low[0] = low[strip.slots] = 0;
            }
            if (sum) add_globally(sums + at, sum);
        }
    }
}

// The fixed cost of a segment, as a number of rows.
constexpr u64 SEGMENT_COST = 768;

// Builds the histograms of the dense features. The work is the rows of all the targets end to end, repeated for
// each strip and output, and each thread block takes an equal part of it.
KERNEL(1024) accumulate(Accumulate args) {
    Staged* staged = dynamic_shared<Staged>();
    u32* words = (u32*)(staged + blockDim.x / WARP);
    for (u32 at = threadIdx.x; at < args.words; at += blockDim.x) words[at] = 0;
    __syncthreads();

    auto start_of = [&](u32 target) {
        return (args.rows ? args.starts[target] : (u64)target * args.page.rows) + target * SEGMENT_COST;
    };
    const u64 length = start_of(args.count), all = length * args.strip_count * args.width;
    const u64 share = (all + gridDim.x - 1) / gridDim.x, end = lesser(all, (blockIdx.x + 1) * share);
    for (u64 done = blockIdx.x * share; done < end;) {
        const u32 pass = done / length, strip = pass / args.width, output = pass % args.width;
        const u64 from = done - pass * length;
        u32 target = 0;
        for (u32 above = args.count; above - target > 1;) {
            u32 middle = (target + above) / 2;
            (start_of(middle) <= from ? target : above) = middle;
        }
        const u64 first = start_of(target) + SEGMENT_COST, to = lesser(start_of(target + 1), from + (end - done));
        done += to - from;
        if (to <= first) continue;

        const u32 base = args.rows ? args.starts[target] : 0;
        Segment segment;
        segment.strip = args.strips[strip];
        segment.number = args.first + target;
        segment.target = args.targets[segment.number];
        segment.lane = segment.target.tree + output * args.parallel;
        segment.histogram = segment.target.histogram + (u64)output * args.bins;
        segment.begin = base + (greater(from, first) - first), segment.end = base + (to - first);
        segment.with_total = segment.target.is_root && strip == 0;
        // A few rows go straight to global memory, because flushing all the shared bins would cost more.
        if (segment.strip.slots == 0 || segment.end - segment.begin < segment.strip.max_bins / 4) {
            sum_rows<Bins::Global>(args, segment, staged[warp_id()], words);
            continue;
        }
        if (segment.strip.width == 1 && segment.strip.slots == WARP) {
            sum_rows<Bins::SharedBytes>(args, segment, staged[warp_id()], words);
        } else {
            sum_rows<Bins::Shared>(args, segment, staged[warp_id()], words);
        }
        __syncthreads();
        flush_bins(args, segment, words);
        __syncthreads();
    }
}

// Builds the histograms of the sparse features. Each thread adds a row's entries straight to global memory,
// because there are far too many bins for shared memory.
KERNEL(256) accumulate_sparse(AccumulateSparse args) {
    const Page& page = args.page;
    const bool roots = args.targets[0].is_root;
    FOR_EACH_LAYER(layer, args.layers) {
        // Looping to the pitch keeps every warp whole, which `add_total` needs.
        FOR_EACH(row, page.pitch) {
            const u32 number = roots ? layer : row < page.rows ? descend(page, args.trees, layer, row).target : ~0u;
            if (number == ~0u) continue;
            const Target target = args.targets[number];
            const Entries entries = row < page.rows ? entries_of(page, args.trees.sparse, row) : Entries{nullptr, 0};
            for (u32 output = 0; output < args.width; output++) {
                const u32 lane = target.tree + output * args.parallel;
                GradientSum* bins = target.histogram + (u64)output * args.bins;
                GradientSum add = {0, 0};
                if (row < page.rows) add = quantize(page.gradients[(u64)lane * page.pitch + row], args.scales[lane]);
                for (u32 at = 0; at < entries.count && (add.g | add.h) != 0; at++) {
                    add_globally(bins + entries.bins[at], add);
                }
                if (roots && args.with_total) add_total(bins, add);
            }
        }
    }
}

// Turns each parent's histogram into that of its other child.
KERNEL(256) subtract(Subtract args) {
    FOR_EACH_LAYER(at, args.count) {
        const Difference pair = args.pairs[at];
        FOR_EACH(bin, args.bins) pair.parent[bin] = pair.parent[bin] - pair.child[bin];
    }
}
