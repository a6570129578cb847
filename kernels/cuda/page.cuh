// Reading a page: its labels and weights, and the way of its rows down a tree.

// An output's own label, or else the only one.
INLINE f32 label_of(const Page& page, const Task& task, u32 output, u32 row) {
    return page.labels[(u64)(task.labels > 1 ? output : 0) * page.pitch + row];
}

INLINE f32 weight_of(const Page& page, u32 row) { return page.weights ? page.weights[row] : 1.0f; }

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
        u32 stride = (rule.place >> 5 & 31) + 1, end = rule.end >> 3;
        const u8* column = page.codes + (u64)(rule.place >> 10) * page.pitch + (rule.place & 31);
        u32 code = read_code(column + (u64)row * stride, rule.end & 7);
        bool right = rule.test >> 31 ? code + 1 == end || in_set(trees.sets + (rule.test << 1 >> 1), code)
                                     : code >= rule.test && code < end;
        node = rule.left + right;
    }
}
