// The gradients of the ranking objectives, for pairs with the top rows and no position biases. This is the twin
// of src/loss/objective/rank in the root crate, which explains the terms.
//
// A thread block takes one group at a time, and each thread sums all the pairs of one row. So a pair is computed
// twice, but each row's sum has the CPU's order.

struct RankedRow {
    f32 score, label;
    // Under NDCG, the normalized gain and the rank's discount. Under MAP, the number of relevant rows so far and
    // the sum of their reciprocal ranks.
    f64 amount, by_rank;
};

struct PairSums { f64 g, h, lambda; };
static_assert(sizeof(u64) + sizeof(RankedRow) + sizeof(PairSums) == RANKING_ROW_BYTES, "the host sizes the scratch by this");

// Sorts the positions of `values` from the largest value down, into the low halves of `keys`.
INLINE void argsort_descending(const f32* values, u32 count, u64* keys) {
    __syncthreads();
    for (u32 at = threadIdx.x; at < count; at += blockDim.x) keys[at] = (u64)~total_order(values[at] + 0.0f) << 32 | at;
    block_sort(keys, count);
}

INLINE f64 discount(u32 rank) { return LN_2 / own_ln((f64)rank + 2.0); }

INLINE f64 gain_of(const Ranking& ranking, f32 label) {
    if (!ranking.exponential_gain) return label;
    if (label >= 0.0f && label < 32.0f && label == floorf(label)) return (f64)((1ull << (u32)label) - 1);
    return own_exp((f64)label * LN_2) - 1.0;
}

// Fills `ranked` with a group's rows, and leaves the position of each in `keys`.
INLINE void rank_group(const Ranking& ranking, const f32* scores, const f32* labels, u32 count, u64* keys, RankedRow* ranked) {
    f64 ideal = 0.0;
    if (ranking.metric == PairMetric::Ndcg) {
        argsort_descending(labels, count, keys);
        for (u32 rank = threadIdx.x; rank < count; rank += blockDim.x) ranked[rank].by_rank = discount(rank);
        __syncthreads();
        for (u32 rank = 0; rank < lesser(count, ranking.top); rank++) {
            ideal += gain_of(ranking, labels[(u32)keys[rank]]) * ranked[rank].by_rank;
        }
    }
    argsort_descending(scores, count, keys);
    for (u32 rank = threadIdx.x; rank < count; rank += blockDim.x) {
        RankedRow& row = ranked[rank];
        row.score = scores[(u32)keys[rank]], row.label = labels[(u32)keys[rank]];
        row.amount = ideal > 0.0 ? gain_of(ranking, row.label) / ideal : 0.0;
    }
    __syncthreads();
    if (ranking.metric == PairMetric::Map && threadIdx.x == 0) {
        f64 relevant = 0.0, reciprocal_ranks = 0.0;
        for (u32 rank = 0; rank < count; rank++) {
            relevant += (f64)ranked[rank].label, reciprocal_ranks += (f64)ranked[rank].label / (f64)(rank + 1);
            ranked[rank].amount = relevant, ranked[rank].by_rank = reciprocal_ranks;
        }
    }
    __syncthreads();
}

// The change in the metric if the rows at these ranks swapped.
INLINE f64 metric_change(PairMetric metric, const RankedRow* ranked, u32 count, u32 better, u32 worse) {
    const u32 first = lesser(better, worse), second = greater(better, worse);
    if (metric == PairMetric::None) return 1.0;
    if (metric == PairMetric::Ndcg) {
        return (ranked[better].amount - ranked[worse].amount) * (ranked[first].by_rank - ranked[second].by_rank);
    }
    const f64 at_first = ranked[first].amount + (f64)(better == second), at_second = ranked[second].amount;
    const f64 between = ranked[second - 1].by_rank - ranked[first].by_rank;
    return fabs(at_first / (f64)(first + 1) - at_second / (f64)(second + 1) + between) / ranked[count - 1].amount;
}

INLINE PairSums sum_pairs(const Ranking& ranking, const RankedRow* ranked, u32 count, u32 rank) {
    const bool normalizes = ranking.normalize_scores && ranked[0].score != ranked[count - 1].score;
    const u32 own_label = total_order(ranked[rank].label);
    PairSums sums = {0.0, 0.0, 0.0};
    for (u32 other = 0; other < (rank < ranking.top ? count : ranking.top); other++) {
        const u32 other_label = total_order(ranked[other].label);
        if (other_label == own_label) continue;
        const bool is_better = own_label > other_label;
        const u32 better = is_better ? rank : other, worse = is_better ? other : rank;
        const f32 difference = ranked[better].score - ranked[worse].score;
        f64 change = metric_change(ranking.metric, ranked, count, better, worse);
        if (normalizes) change /= (f64)fabsf(difference) + 0.01;
        const f64 probability = sigmoid(difference), g = (probability - 1.0) * change;
        sums.g += is_better ? g : -g;
        sums.h += 2.0 * change * fmax(probability * (1.0 - probability), 1e-16);
        sums.lambda -= g;
    }
    return sums;
}

INLINE void differentiate_group(const DifferentiateGroups& args, u32 start, u32 count) {
    const Page& page = args.page;
    u64* keys = (u64*)args.scratch + start;
    RankedRow* ranked = (RankedRow*)(args.scratch + sizeof(u64) * page.pitch) + start;
    PairSums* sums = (PairSums*)(args.scratch + (sizeof(u64) + sizeof(RankedRow)) * page.pitch) + start;

    rank_group(args.ranking, page.margins + start, page.labels + start, count, keys, ranked);
    for (u32 rank = threadIdx.x; rank < count; rank += blockDim.x) {
        sums[(u32)keys[rank]] = sum_pairs(args.ranking, ranked, count, rank);
    }
    __syncthreads();

    f64 lambda = 0.0;
    for (u32 at = 0; at < count; at++) lambda += sums[at].lambda;
    const f64 normalization = args.ranking.normalize && lambda > 0.0 ? own_ln(1.0 + lambda) / LN_2 / lambda : 1.0;
    const f64 factor = normalization * (f64)weight_of(page, start) * args.ranking.weight_factor;
    for (u32 at = threadIdx.x; at < count; at += blockDim.x) {
        page.gradients[start + at] = {(f32)(sums[at].g * factor), (f32)(sums[at].h * factor)};
    }
}

// Each thread block takes the groups that start within a run of as many rows as it has threads.
KERNEL(32) differentiate_groups(DifferentiateGroups args) {
    const u32 rows = args.page.rows;
    for (u32 run = blockIdx.x * blockDim.x; run < rows; run += gridDim.x * blockDim.x) {
        for (u32 start = run; start < lesser(run + blockDim.x, rows); start++) {
            // A negative mark continues the group of the row before it.
            if (args.marks[start] < 0.0f) continue;
            u32 end = start + 1;
            while (end < rows && args.marks[end] < 0.0f) end++;
            differentiate_group(args, start, end - start);
        }
    }
}
