// The gradients of the row-wise objectives, row sampling, and the sums over rows that those need.

// The twin of `trimmed` in kernels/src/loss.rs, which explains it.
INLINE f32 trimmed(f32 value) { return __uint_as_float(__float_as_uint(value) & ~7u); }

INLINE Gradient logistic_gradient(f32 p, f32 label, f32 weight) {
    return {trimmed(p - label) * weight, trimmed(greater(p * (1.0f - p), TINY)) * weight};
}

constexpr f64 FAR_FROM_QUANTILE = 200.0, MIN_HESSIAN = 1e-30;

INLINE f64 expectile_side(f32 level, f64 residual) { return residual >= 0.0 ? 1.0 - (f64)level : (f64)level; }

// The twin of `expectile_gap` in the root crate, which explains it.
INLINE void expectile_gap(const Differentiate& args, u32 output, u32 row, f32 margin, f64 y, f64& g, f64& h) {
    f64 steps[2], curvatures[2];
    for (u32 side = 0; side < 2; side++) {
        const u32 at = output - 1 + side;
        const f32 level = args.task.levels[at];
        const f64 residual = (f64)args.predictions[(u64)at * args.page.pitch + row] - y;
        curvatures[side] = expectile_side(level, residual) / sqrt((f64)fmaxf(level * (1.0f - level), 1e-6f));
        steps[side] = curvatures[side] * residual;
    }
    const f64 slope = fmax((f64)sigmoid(margin), fmin(args.spreads[output], 1.0) / 2.0);
    g = slope * (steps[1] - steps[0]), h = fmax(slope * slope * fmax(curvatures[1], curvatures[0]), MIN_HESSIAN);
}

INLINE Gradient gradient_of(const Differentiate& args, u32 output, u32 row) {
    const Task& task = args.task;
    const u64 at = (u64)output * args.page.pitch + row;
    const f32 prediction = args.predictions[at], label = label_of(args.page, task, output, row);
    const f32 weight = weight_of(args.page, row), factor = label == 1.0f ? task.scale_pos_weight : 1.0f;
    switch (task.objective) {
        case Objective::SquaredError: return {(prediction - label) * weight, weight};
        case Objective::Logistic: return logistic_gradient(prediction, label, weight * factor);
        case Objective::Softmax:
            return {trimmed(prediction - (label == (f32)output ? 1.0f : 0.0f)) * weight,
                    greater(trimmed(2.0f * prediction * (1.0f - prediction)) * weight, TINY)};
        default: break;
    }
    const f64 m = args.page.margins[at], p = prediction, y = label;
    f64 g = 0.0, h = 0.0;
    switch (task.objective) {
        case Objective::SquaredLogError: {
            f64 held = fmax(m, fmin(1.0 + y, 1.0) / 8.0 - 1.0), above = 1.0 + held, error = ln_1p((held - y) / (1.0 + y));
            g = error / above, h = fmax(1.0 - error, 1.25 * error) / (above * (above + (held - m)));
        } break;
        case Objective::SmoothAbsolute: {
            f64 spread = args.spreads[output], length = sqrt(spread * spread + (m - y) * (m - y));
            h = length > 0.0 ? spread / length : 1.0, g = (m - y) * h;
        } break;
        case Objective::Quantile: {
            f64 spread = args.spreads[output];
            if (spread == 0.0) break;
            f64 x = (m - y) / (0.04 * spread), decay = own_exp(-2.0 * fabs(x));
            f64 tanh = copysign((1.0 - decay) / (1.0 + decay), x);
            g = spread / 2.0 * (tanh + 1.0 - 2.0 * (f64)task.levels[output]);
            h = fabs(x) < 1e-5 ? 12.5 : fabs(x) >= FAR_FROM_QUANTILE ? fmax(g / (m - y), MIN_HESSIAN) : 12.5 * (tanh / x);
        } break;
        case Objective::Expectile:
            if (output > 0) {
                expectile_gap(args, output, row, args.page.margins[at], y, g, h);
            } else {
                f64 side = expectile_side(task.levels[0], m - y);
                g = side * (m - y), h = fmax(side, MIN_HESSIAN);
            }
            break;
        case Objective::Hinge: {
            f64 side = 2.0 * y - 1.0;
            g = side * m < 1.0 ? -side : 0.0, h = side * m < 1.0 ? 1.0f : MIN_F32;
        } break;
        case Objective::Aft: aft_derivatives(task, m, label, label_of(args.page, task, 1, row), g, h); break;
        case Objective::Poisson: g = p - y, h = own_exp(m + (f64)task.max_delta_step); break;
        case Objective::Gamma: g = 1.0 - y / p, h = y / p; break;
        case Objective::Tweedie: {
            f64 power = task.tweedie_power, a = y * own_exp((1.0 - power) * m), b = own_exp((2.0 - power) * m);
            g = b - a, h = (power - 1.0) * a + (2.0 - power) * b;
        } break;
        default: break;
    }
    return {(f32)g * weight, (f32)h * weight};
}

// Computes the gradients of each output, into the lane of its first tree.
KERNEL(256) differentiate(Differentiate args) {
    FOR_EACH_LAYER(output, args.task.outputs) {
        Gradient* lane = args.page.gradients + (u64)output * args.parallel * args.page.pitch;
        FOR_EACH(row, args.page.rows) lane[row] = gradient_of(args, output, row);
    }
}

// For each output, sums the square roots and the 16th roots of the absolute residuals. Under absolute error it
// also sums their signed square roots and their signs. The last sum is that of the weights.
KERNEL(256) sum_spreads(SumSpreads args) {
    __shared__ Digits shared;
    const Page& page = args.page;
    const u32 moments = args.task.objective == Objective::SmoothAbsolute ? 4 : 2;
    FOR_EACH_LAYER(at, moments * args.task.outputs + 1) {
        const u32 output = at / moments, moment = at % moments;
        Exact sum(shared);
        FOR_EACH(row, page.rows) {
            f32 term = 1.0f;
            if (output < args.task.outputs) {
                const f32 residual = page.margins[(u64)output * page.pitch + row] - label_of(page, args.task, output, row);
                term = sqrtf(fabsf(residual));
                if (moment == 1) term = sqrtf(sqrtf(sqrtf(term)));
                if (moment == 3) term = residual == 0.0f ? 0.0f : 1.0f;
                if (moment >= 2 && residual < 0.0f) term = -term;
            }
            sum.add((f64)weight_of(page, row) * (f64)term);
        }
        sum.add_to(args.sums[at]);
    }
}

// Derives an independent random stream, as `child` does in the root crate's src/base/random.rs.
INLINE u64 child_stream(u64 stream, u64 key) {
    u64 x = stream + (key + 1) * 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
}

// The size of a row's gradient over all outputs, by which gradient-based sampling draws it.
INLINE f32 gradient_size(const Page& page, u32 outputs, u32 parallel, u32 row) {
    f64 square = 0.0;
    for (u32 output = 0; output < outputs; output++) {
        const Gradient gradient = page.gradients[(u64)output * parallel * page.pitch + row];
        const f64 g = gradient.g, h = gradient.h;
        square += g * g + 0.1 * h * h;
    }
    return fminf((f32)sqrt(square), MAX_F32);
}

// Copies each output's gradients from its first tree's lane to those of all its trees, with zeros for the rows
// that a tree's sample leaves out.
KERNEL(256) sample(Sample args) {
    const u64 pitch = args.page.pitch, step = args.parallel * pitch, end = args.outputs * step;
    FOR_EACH(row, args.page.rows) {
        Gradient* row_gradients = args.page.gradients + row;
        f32 chance = args.share;
        if (args.by_gradient) chance = fminf(gradient_size(args.page, args.outputs, args.parallel, row) / args.threshold, 1.0f);
        const u64 key = args.marks ? __float_as_uint(args.marks[row]) & ~(1u << 31) : args.page.first_row + row;
        // The trees go in reverse, because the first tree's gradients are the source and must be overwritten
        // last.
        for (u32 tree = args.parallel; tree-- > 0;) {
            u64 draw = child_stream(child_stream(args.draws, tree), key);
            bool kept = (f64)(i64)(draw >> 11) / (f64)(1ull << 53) < (f64)chance;
            f32 factor = !kept ? 0.0f : args.by_gradient ? 1.0f / chance : 1.0f;
            for (u64 at = 0; at < end; at += step) row_gradients[at + tree * pitch] = {row_gradients[at].g * factor, row_gradients[at].h * factor};
        }
    }
}

// A float's magnitude, rounded up to 11 significant bits. NaN becomes infinity.
INLINE f32 coarse_magnitude(f32 value) {
    const u32 dropped = (1 << 13) - 1;
    return __uint_as_float((lesser(__float_as_uint(value) & ~(1u << 31), 0x7f800000u) + dropped) & ~dropped);
}

// Computes two sums for each lane: the magnitudes of its gradients, and those of its hessians.
KERNEL(256) sum_magnitudes(SumMagnitudes args) {
    __shared__ Digits shared[2];
    FOR_EACH_LAYER(lane, args.lanes) {
        Exact g(shared[0]), h(shared[1]);
        FOR_EACH(row, args.page.rows) {
            Gradient gradient = args.page.gradients[(u64)lane * args.page.pitch + row];
            g.add(coarse_magnitude(gradient.g));
            h.add(coarse_magnitude(gradient.h));
        }
        g.add_to(args.sums[2 * lane]);
        h.add_to(args.sums[2 * lane + 1]);
    }
}
