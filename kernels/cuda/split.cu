// Finding the best split of each node. This is the twin of kernels/src/split and of the root crate's evaluate
// stage.

struct Real { f64 g, h; };

// Computes weights and scores for one output of one node, under one feature's monotone constraint.
struct Scorer {
    Output output;
    i32 direction;

    INLINE Real real(GradientSum sum) const { return {(f64)(i64)sum.g * output.g_unit, (f64)(i64)sum.h * output.h_unit}; }

    INLINE bool is_bounded() const {
        return fabs(output.lower) <= MAX_F64 || fabs(output.upper) <= MAX_F64 || direction != 0 || output.credit_below > 0.0;
    }

    INLINE f64 credit(Real sum) const { return greater(-sum.g * output.credit_below, sum.g * output.credit_above); }

    INLINE f64 effective_hessian(Real sum) const { return sum.h > 0.0 ? greater(credit(sum), sum.h) : sum.h; }

    INLINE f64 curvature(Real sum, f64 lambda) const {
        return sum.h + (credit(sum) > lambda && sum.h < lambda ? sum.h : lambda);
    }

    // The optimal weight when the L1 and L2 penalties are multiplied by `times`.
    INLINE f64 penalised_weight(Real sum, f64 times) const {
        f64 free = copysign(greater(fabs(sum.g) - times * output.alpha, 0.0), -sum.g) / curvature(sum, times * output.lambda);
        return -greater(-greater(free, output.lower), -output.upper);
    }

    INLINE f64 weight(Real sum) const { return penalised_weight(sum.h > 0.0 ? sum : Real{0.0, 1.0}, 1.0); }

    INLINE f64 score_at(Real sum, f64 weight) const {
        if (!(sum.h > 0.0)) return 0.0;
        return -(weight * (2.0 * sum.g + curvature(sum, output.lambda) * weight) + 2.0 * output.alpha * fabs(weight));
    }

    INLINE f64 score(Real sum) const {
        if (is_bounded()) return score_at(sum, weight(sum));
        f64 shrunk = greater(fabs(sum.g) - output.alpha, 0.0);
        return sum.h > 0.0 ? shrunk * shrunk / (sum.h + output.lambda) : 0.0;
    }
};

// The totals of a split's two children, over the outputs that have been added.
struct Children {
    f64 score = 0.0, left_h = 0.0, right_h = 0.0;
    bool differ = false;

    INLINE void add(const Scorer& scorer, GradientSum left_sum) {
        const Real left = scorer.real(left_sum), right = scorer.real(scorer.output.total - left_sum);
        left_h += scorer.effective_hessian(left), right_h += scorer.effective_hessian(right);
        if (!scorer.is_bounded()) {
            score += scorer.score(left) + scorer.score(right), differ = true;
            return;
        }
        f64 first = scorer.weight(left), second = scorer.weight(right);
        if (!((f64)scorer.direction * (second - first) >= 0.0)) {
            first = second = scorer.penalised_weight({left.g + right.g, left.h + right.h}, 2.0);
        }
        score += scorer.score_at(left, first) + scorer.score_at(right, second), differ |= first != second;
    }

    INLINE f32 gain(const Splitting& all, u32 node, f64 parent) const {
        const f64 min_hessian = greater(all.outputs[(u64)node * all.width].min_child_weight, MIN_F64), count = all.width;
        bool is_heavy_enough = all.width == 1 ? left_h >= min_hessian && right_h >= min_hessian
                                    : left_h / count >= min_hessian && right_h / count >= min_hessian;
        return (f32)greater(is_heavy_enough && differ ? score - parent : 0.0, 0.0);
    }
};

// The histogram of one feature of one node.
struct NodeFeature {
    const Splitting& all;
    u32 node;
    Feature feature;

    INLINE Scorer scorer(u32 output) const {
        return {all.outputs[(u64)node * all.width + output], feature.direction};
    }

    INLINE GradientSum& bin(u32 output, u32 bin_index) const {
        return all.nodes[node].histogram[(u64)output * all.bins + feature.first_bin + bin_index];
    }

    INLINE GradientSum missing(u32 output) const {
        return feature.missing == Missing::Nothing ? GradientSum{0, 0} : bin(output, feature.count);
    }

    INLINE bool has_missing() const {
        bool any = false;
        for (u32 output = 0; output < all.width; output++) any |= (missing(output).g | missing(output).h) != 0;
        return any;
    }

    // A category's sort key. Categories sort by their weight, or for vector leaves by its dot product with the
    // node's weight, and then by bin index.
    INLINE u64 key(u32 bin_index) const {
        f64 sum = 0.0;
        for (u32 output = 0; output < all.width; output++) {
            Scorer own = scorer(output);
            own.output.lower = -all.largest_weight, own.output.upper = all.largest_weight;
            const Real total = own.real(own.output.total), rows = own.real(bin(output, bin_index));
            const f64 factor = all.width == 1 ? 1.0 : own.weight(total), share = own.output.prior_share;
            sum += factor * own.weight({rows.g + share * total.g, rows.h + share * total.h});
        }
        return (u64)total_order((f32)sum + 0.0f) << 32 | bin_index;
    }
};

// An inclusive prefix sum over the thread block. `whole` receives the block's total.
INLINE GradientSum block_scan(GradientSum value, GradientSum& whole) {
    __shared__ GradientSum warps[WARP];
    value = {warp_scan(value.g), warp_scan(value.h)};
    __syncthreads();
    if (lane_id() == WARP - 1) warps[warp_id()] = value;
    __syncthreads();
    whole = {0, 0};
    for (u32 warp = 0; warp < blockDim.x / WARP; warp++) {
        if (warp == warp_id()) value = value + whole;
        whole = whole + warps[warp];
    }
    return value;
}

INLINE u64 block_max(u64 value) {
    __shared__ u64 warps[WARP];
    for (u32 step = 1; step < WARP; step *= 2) value = greater(value, __shfl_xor_sync(ALL, value, step));
    __syncthreads();
    if (lane_id() == 0) warps[warp_id()] = value;
    __syncthreads();
    for (u32 warp = 0; warp < blockDim.x / WARP; warp++) value = greater(value, warps[warp]);
    return value;
}

// Packs a gain and a rank so that the maximum has the highest gain and, among equal gains, the lowest rank.
// Gains are never negative, so their bits sort as they do.
INLINE u64 ranked(f32 gain, u32 rank) { return (u64)__float_as_uint(gain) << 32 | ~rank; }

constexpr u32 SECOND_PASS = 1u << 31;

// Tries every cut that has 1 to `count` bins on the left, and returns this thread's best. Over thresholds, the
// second pass sends the missing values left and prefers the last of equal gains. Over sorted `keys`, the second
// pass starts from their end.
INLINE u64 scan(const NodeFeature& candidate, f64 parent, u32 count, bool second, const u64* keys, GradientSum* carries) {
    u64 best = 0;
    for (u32 first = 0; first < count; first += blockDim.x) {
        const u32 at = first + threadIdx.x;
        const u32 bin_index = !keys || at >= count ? at : (u32)keys[second ? candidate.feature.count - 1 - at : at];
        Children children;
        for (u32 output = 0; output < candidate.all.width; output++) {
            GradientSum whole, start = first > 0 ? carries[output] : second && !keys ? candidate.missing(output) : GradientSum{0, 0};
            GradientSum left = start + block_scan(at < count ? candidate.bin(output, bin_index) : GradientSum{0, 0}, whole);
            if (threadIdx.x == 0 && first + blockDim.x < count) carries[output] = start + whole;
            if (at < count) children.add(candidate.scorer(output), left);
        }
        u32 rank = !second ? at : SECOND_PASS | (keys ? at : count - 1 - at);
        const u8* allowed = keys ? nullptr : candidate.all.allowed;
        if (at < count && (!allowed || allowed[candidate.feature.first_bin + at])) {
            best = greater(best, ranked(children.gain(candidate.all, candidate.node, parent), rank));
        }
        __syncthreads();
    }
    return best;
}

// Takes the cost of its categories from the gain of the `best` cut of one pass over sorted categories.
INLINE u64 charge_for_categories(const NodeFeature& candidate, u64 best) {
    const f64 cost = candidate.all.nodes[candidate.node].category_cost;
    const u32 rank = ~(u32)best, categories = (rank & ~SECOND_PASS) + 1;
    return ranked((f32)greater((f64)__uint_as_float(best >> 32) - cost * (f64)categories, 0.0), rank);
}

// Tries each single category on the right, with the missing values first on the left and then on the right.
INLINE u64 try_single_categories(const NodeFeature& candidate, f64 parent) {
    u64 best = 0;
    for (u32 at = threadIdx.x; at < 2 * candidate.feature.count; at += blockDim.x) {
        Children children;
        for (u32 output = 0; output < candidate.all.width; output++) {
            Scorer scorer = candidate.scorer(output);
            GradientSum right = candidate.bin(output, at / 2) + (at % 2 ? candidate.missing(output) : GradientSum{0, 0});
            children.add(scorer, scorer.output.total - right);
        }
        best = greater(best, ranked(children.gain(candidate.all, candidate.node, parent), at));
    }
    return best;
}

// Computes the sum of a sparse feature's missing values, as the node's total minus the feature's bins.
INLINE void fill_missing(const NodeFeature& candidate) {
    for (u32 output = 0; output < candidate.all.width; output++) {
        GradientSum present, own = {0, 0};
        for (u32 bin_index = threadIdx.x; bin_index < candidate.feature.count; bin_index += blockDim.x) own = own + candidate.bin(output, bin_index);
        block_scan(own, present);
        if (threadIdx.x == 0) candidate.bin(output, candidate.feature.count) = candidate.scorer(output).output.total - present;
    }
    __syncthreads();
}

// Finds the best split of each node on each feature. One thread block takes each such pair.
KERNEL(256) search(Search args) {
    const Splitting& all = args.all;
    GradientSum* carries = args.carries + (u64)blockIdx.x * all.width;
    for (u64 task = blockIdx.x; task < (u64)all.node_count * all.feature_count; task += gridDim.x) {
        const u32 node = task / all.feature_count, number = task % all.feature_count;
        if (all.nodes[node].features && !all.nodes[node].features[number]) {
            if (threadIdx.x == 0) all.found[task] = {0, 0.0f, 0};
            continue;
        }
        const NodeFeature candidate = {all, node, all.features[number]};
        const Feature& feature = candidate.feature;
        if (feature.missing == Missing::Rest) fill_missing(candidate);
        f64 parent = 0.0;
        for (u32 output = 0; output < all.width; output++) {
            Scorer scorer = candidate.scorer(output);
            parent += scorer.score(scorer.real(scorer.output.total));
        }
        u64 *keys = nullptr, best = 0;
        if (feature.method == Method::SortedCategories) {
            keys = feature.count <= args.shared_keys ? dynamic_shared<u64>() : args.keys + (u64)blockIdx.x * args.max_keys;
            __syncthreads();
            for (u32 bin_index = threadIdx.x; bin_index < feature.count; bin_index += blockDim.x) keys[bin_index] = candidate.key(bin_index);
            block_sort(keys, feature.count);
        }
        const u32 reaches[2] = {feature.reach, keys ? feature.reach : candidate.has_missing() ? feature.count - 1 : 0};
        if (feature.method == Method::SingleCategories) {
            best = try_single_categories(candidate, parent);
        } else {
#pragma unroll 1
            for (u32 pass = 0; pass < 2; pass++) {
                const u64 own = scan(candidate, parent, pass ? reaches[1] : reaches[0], pass, keys, carries);
                best = greater(best, keys ? charge_for_categories(candidate, block_max(own)) : own);
            }
        }
        best = block_max(best);
        if (threadIdx.x > 0) continue;

        const u32 at = ~(u32)best & ~SECOND_PASS, second = ~(u32)best >> 31;
        Found found = {0, __uint_as_float(best >> 32), 0};
        if (found.gain == 0.0f) {
        } else if (keys) {
            found.cut = keys[second ? feature.count - 1 - at : at + 1], found.default_left = !second;
        } else if (feature.method == Method::SingleCategories) {
            found.cut = at / 2, found.default_left = at % 2 == 0;
        } else {
            found.cut = second ? reaches[1] - at : at + 1, found.default_left = second;
        }
        all.found[task] = found;
    }
}

// Chooses each node's best feature, and computes the categories that go right and the sums that go left.
KERNEL(256) choose(Choose args) {
    const Splitting& all = args.all;
    for (u32 node = blockIdx.x; node < all.node_count; node += gridDim.x) {
        const Found* options = all.found + (u64)node * all.feature_count;
        u64 best = 0;
        for (u32 at = threadIdx.x; at < all.feature_count; at += blockDim.x) {
            best = greater(best, ranked(options[at].gain, at));
        }
        const u32 number = ~(u32)block_max(best);
        const Found found = options[number];
        const NodeFeature candidate = {all, node, all.features[number]};
        if (threadIdx.x == 0) {
            const bool saw_missing = found.gain > 0.0f && candidate.has_missing();
            args.chosen[node] = {number, (u32)found.cut, found.gain, (u16)found.default_left, saw_missing};
        }
        if (found.gain == 0.0f) continue;
        const Feature& feature = candidate.feature;
        const bool by_set = feature.method != Method::Thresholds;
        u32* set = args.sets + (u64)node * args.set_words;
        for (u32 first = warp_id() * WARP; by_set && first < feature.count; first += blockDim.x) {
            const u32 bin_index = first + lane_id();
            const bool single = feature.method == Method::SingleCategories;
            u32 word = __ballot_sync(ALL, bin_index < feature.count && (single ? bin_index == found.cut : candidate.key(bin_index) < found.cut));
            if (lane_id() == 0) set[first / 32] = word;
        }
        __syncthreads();
        for (u32 output = 0; output < all.width; output++) {
            GradientSum whole, left = threadIdx.x == 0 && found.default_left ? candidate.missing(output) : GradientSum{0, 0};
            for (u32 bin_index = threadIdx.x; bin_index < feature.count; bin_index += blockDim.x) {
                if (by_set ? !(set[bin_index / 32] >> bin_index % 32 & 1) : bin_index < found.cut) left = left + candidate.bin(output, bin_index);
            }
            block_scan(left, whole);
            if (threadIdx.x == 0) args.lefts[(u64)node * all.width + output] = whole;
        }
    }
}
