// Counting a page's scores or gradient sizes in buckets. This is the twin of src/base/buckets.rs in the root
// crate, at one shift. The host raises the shift until the buckets fit.

constexpr f32 MAX_CURVE_WEIGHT = 0x1p40f;

// Returns the bucket of `key`, or null once there are too many buckets. The table has linear probing.
INLINE CountedBucket* find_bucket(const CountBuckets& args, u32 key) {
    const u32 prefix = key >> args.shift, slots = 2 * args.capacity;
    for (u32 at = (u64)(prefix * 0x9e3779b1) * slots >> 32;; at = (at + 1) % slots) {
        CountedBucket* bucket = args.buckets + at;
        u32 tag = *(volatile u32*)&bucket->tag;
        if (tag == prefix + 1) return bucket;
        if (*(volatile u32*)&args.totals->buckets > args.capacity) return nullptr;
        if (tag == 0) tag = atomicCAS(&bucket->tag, 0u, prefix + 1);
        if (tag == 0) atomicAdd(&args.totals->buckets, 1u);
        if (tag == 0 || tag == prefix + 1) return bucket;
    }
}

// Adds a weight in the fixed point of src/loss/metric/curve.rs in the root crate, as three digits of 32 bits.
INLINE void add_weight(u64* digits, f32 weight) {
    if (weight == 0.0f) return;
    f64 rest = greater((f64)weight * (f64)(1ull << WEIGHT_FRACTION_BITS), 1.0), unit = 0x1p64;
    for (u32 at = 3; at-- > 0; unit *= 0x1p-32) {
        const f64 digit = floor(rest / unit);
        if (digit > 0.0) add_globally(digits + at, (u64)digit);
        rest -= digit * unit;
    }
}

KERNEL(256) count_buckets(CountBuckets args) {
    const Page& page = args.page;
    const bool is_curve = args.counted != Counted::GradientSizes;
    FOR_EACH(row, page.rows) {
        const f32 value = is_curve ? args.scores[(u64)args.output * page.pitch + row]
                                   : gradient_size(page, args.task.outputs, args.parallel, row);
        const f32 weight = is_curve ? weight_of(page, row) : 1.0f;
        if (weight > MAX_CURVE_WEIGHT) args.totals->excess_weight = weight;
        if (!(weight > 0.0f && weight <= MAX_CURVE_WEIGHT) || value != value) continue;

        const u32 key = total_order(value + 0.0f);
        CountedBucket* bucket = find_bucket(args, key);
        if (!bucket) return;
        // A stale bound is too narrow, and so costs only a needless atomic.
        if (bucket->max < key) atomicMax(&bucket->max, key);
        if (bucket->inverted_min < ~key) atomicMax(&bucket->inverted_min, ~key);
        atomicAdd(&bucket->rows, 1u);
        if (!is_curve) continue;

        const f32 label = label_of(page, args.task, args.output, row);
        const f32 share = args.counted == Counted::ClassScores ? (f32)(label == (f32)args.output) : label;
        add_weight(&bucket->positive_low, weight * share);
        add_weight(&bucket->negative_low, weight * (1.0f - share));
    }
}
