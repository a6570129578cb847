// Updating the rows' cached margins, and the link functions that turn margins into predictions.

KERNEL(256) fill_margins(FillMargins args) {
    FOR_EACH_LAYER(output, args.outputs) {
        const u64 first = (u64)output * args.pitch;
        FOR_EACH(row, args.rows) args.margins[first + row] = args.starts ? args.starts[first + row] : args.base[output];
    }
}

// Adds each row's leaves to its margins, in tree order, and sums the weight of the rows in each leaf. The first
// nodes' weights are summed in shared memory, because many rows end in each of them.
KERNEL(256) add_leaves(AddLeaves args) {
    constexpr u32 SHARED_NODES = 1024;
    __shared__ u32 low[SHARED_NODES], high[SHARED_NODES];
    const Page& page = args.page;
    for (u32 node = threadIdx.x; node < SHARED_NODES; node += blockDim.x) low[node] = high[node] = 0;
    __syncthreads();
    FOR_EACH(row, page.rows) {
        for (u32 tree = 0; tree < args.trees.count; tree++) {
            Route route = args.trees.routes[tree];
            u64 leaf = route.first_rule + descend(page, args.trees, tree, row).node;
            for (u32 at = 0; at < args.width; at++) {
                page.margins[(u64)(route.output + at) * page.pitch + row] += args.values[leaf * args.width + at];
            }
            if (!args.leaf_weights) continue;
            const u64 weight = __float2ll_rz(weight_of(page, row) * args.weight_scale);
            if (leaf < SHARED_NODES) {
                add_in_halves(low + leaf, high + leaf, weight);
            } else {
                atomicAdd(&args.leaf_weights[leaf], weight);
            }
        }
    }
    __syncthreads();
    for (u32 node = threadIdx.x; node < SHARED_NODES; node += blockDim.x) {
        const u64 weight = low[node] + ((u64)high[node] << 32);
        if (weight) atomicAdd(&args.leaf_weights[node], weight);
    }
}

INLINE f32 softplus(f32 x) { return (f32)((f64)fmaxf(x, 0.0f) + own_ln(1.0 + own_exp(-(f64)fabsf(x)))); }

// Applies the link function. The margins and the predictions may be the same memory.
KERNEL(256) transform(Transform args) {
    const u64 pitch = args.pitch, end = args.outputs * pitch;
    FOR_EACH(row, args.rows) {
        const f32* in = args.margins + row;
        f32* out = args.predictions + row;
        if (args.link == Link::Softmax) {
            f32 top = __uint_as_float(0xff800000);
            f64 sum = 0.0;
            for (u64 at = 0; at < end; at += pitch) top = greater(in[at], top);
            for (u64 at = 0; at < end; at += pitch) sum += out[at] = (f32)own_exp(in[at] - top);
            for (u64 at = 0; at < end; at += pitch) out[at] /= (f32)sum;
            continue;
        }
        for (u64 at = 0; at < end; at += pitch) {
            f32 value = in[at];
            u64 place = at;
            switch (args.link) {
                case Link::Logistic: value = sigmoid(value); break;
                case Link::Exponential: value = (f32)own_exp(value); break;
                case Link::Step: value = value > 0.0f; break;
                case Link::Cumulative: value = at > 0 ? out[at - pitch] + 1e-6f + softplus(value) : value; break;
                case Link::Sorted:
                    for (; place > 0 && total_order(out[place - pitch]) > total_order(value); place -= pitch) {
                        out[place] = out[place - pitch];
                    }
                    break;
                default: break;
            }
            out[place] = value;
        }
    }
}
