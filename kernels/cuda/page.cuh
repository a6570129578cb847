// Reading a page: its labels and weights, and the way of its rows down a tree.

// An output's own label, or else the only one.
INLINE f32 label_of(const Page& page, const Task& task, u32 output, u32 row) {
    return page.labels[(u64)(task.labels > 1 ? output : 0) * page.pitch + row];
}

INLINE f32 weight_of(const Page& page, u32 row) { return page.weights ? page.weights[row] : 1.0f; }

// A row's sparse values: the bin of each, ascending.
struct Entries {
    const u32* bins;
    u32 count;
};

// A row's entries are placed from its own room, so that pages can be joined without changing them.
INLINE Entries entries_of(const Page& page, Sparse sparse, u32 row) {
    const u8* first = page.codes + (u64)sparse.before * page.pitch;
    const i32* span = (const i32*)first + 2 * (u64)row;
    return {(const u32*)(first + 8 * (u64)page.pitch) + ((i64)row * sparse.room + span[0]), (u32)span[1]};
}

INLINE bool sparse_goes_right(Entries entries, const Trees& trees, Rule rule) {
    u32 low = 0;
    for (u32 high = entries.count; low < high;) {
        u32 middle = (low + high) / 2;
        if (entries.bins[middle] < rule.place) low = middle + 1; else high = middle;
    }
    const u32 code = low < entries.count ? entries.bins[low] - rule.place : ~0u;
    if (code >= rule.end >> 3) return rule.end & 1;
    return rule.test >> 31 ? in_set(trees.sets + (rule.test << 1 >> 1), code) : code >= rule.test;
}

struct Arrival {
    u32 node;
    // The histogram that the node's rows go to, if any.
    u32 target;
};

// Rows keep no position: walking from the root again costs less than storing and copying one.
INLINE Arrival descend(const Page& page, const Trees& trees, u32 tree, u32 row) {
    const Rule* rules = trees.rules + trees.routes[tree].first_rule;
    for (u32 node = 0;;) {
        Rule rule = rules[node];
        if (rule.left == 0) return {node, rule.test};
        if ((rule.end & 7) == 0 || (rule.end & 7) == 3) {
            node = rule.left + sparse_goes_right(entries_of(page, trees.sparse, row), trees, rule);
            continue;
        }
        u32 stride = (rule.place >> 5 & 31) + 1, end = rule.end >> 3;
        const u8* column = page.codes + (u64)(rule.place >> 10) * page.pitch + (rule.place & 31);
        u32 code = read_code(column + (u64)row * stride, rule.end & 7);
        bool right = rule.test >> 31 ? code + 1 == end || in_set(trees.sets + (rule.test << 1 >> 1), code)
                                     : code >= rule.test && code < end;
        node = rule.left + right;
    }
}
