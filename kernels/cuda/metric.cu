// The sums over rows from which metrics follow.

// The logarithm, extended to zero, infinity, NaN and negative numbers, which `own_ln` does not handle.
INLINE f64 any_ln(f64 x) {
    if (x >= MIN_F64) return x <= MAX_F64 ? own_ln(x) : x;
    return from_bits(x >= 0.0 ? 0xfff0ull << 48 : 0x7ff8ull << 48);
}

INLINE f64 ln_gamma(f64 x) {
    const u32 steps = x < 100.0 ? 8 : 0;
    f64 product = 1.0, z = x + (f64)steps;
    for (u32 step = 0; step < steps; step++) product *= x + (f64)step;
    f64 series = (1.0 / 12.0 - (1.0 / 360.0 - 1.0 / (1260.0 * z * z)) / (z * z)) / z;
    return (z - 0.5) * any_ln(z) - z + 0.5 * own_ln(6.283185307179586) + series - any_ln(product);
}

INLINE f64 any_ln_1p(f64 x) { return fabs(x) < 0.5 ? ln_1p(x) : any_ln(1.0 + x); }

INLINE f64 negative_log(f64 p) { return -own_ln(greater(p, (f64)TINY)); }

// The error of a probability if it lies in the metric's bin, and otherwise 0. A bin includes its upper edge.
INLINE f64 error_in_bin(Measured metric, f64 p, f64 y) {
    const f64 scaled = p * (f64)metric.parameter;
    return (metric.index == 0 || scaled > (f64)metric.index) && scaled <= (f64)(metric.index + 1) ? p - y : 0.0;
}

INLINE f64 tweedie_deviance(f64 power, f64 p, f64 y) {
    if (!(p > 0.0 && y >= 0.0)) return any_ln(-1.0);
    if (power == 1.0) return 2.0 * ((y > 0.0 ? y * any_ln(y / p) : 0.0) - y + p);
    const f64 first = 2.0 - power, second = 1.0 - power, log = any_ln(p);
    const f64 of_label = y > 0.0 ? own_exp(first * any_ln(y)) / (first * second) : 0.0;
    return 2.0 * (of_label - y * (own_exp(second * log) / second) + own_exp(first * log) / first);
}

INLINE f64 loss_of(Measured metric, const Task& task, u32 output, f32 prediction, f32 label) {
    const f64 p = prediction, y = label;
    switch (metric.kind) {
        case Metric::Squared: return (p - y) * (p - y);
        case Metric::LogLoss:
            if (label == 0.0f || label == 1.0f) return negative_log(label == 1.0f ? p : 1.0 - p);
            return y * negative_log(p) + (1.0 - y) * negative_log(1.0 - p);
        case Metric::Error: return prediction > metric.parameter ? 1.0 - y : y;
        case Metric::SquaredLog: {
            f64 error = any_ln_1p(task.objective == Objective::SquaredLogError && p <= -1.0 ? 1e-6 - 1.0 : p) - any_ln_1p(y);
            return error * error;
        }
        case Metric::Absolute: return fabs(p - y);
        case Metric::Relative: return fabs((p - y) / y);
        case Metric::PseudoHuber: {
            f64 relative = (p - y) / (f64)task.huber_slope;
            return (p - y) * (p - y) / (sqrt(1.0 + relative * relative) + 1.0);
        }
        case Metric::Poisson: {
            f64 mean = p > 0.0 ? p : 1e-16;
            return ln_gamma(y + 1.0) + mean - y * any_ln(mean);
        }
        case Metric::Gamma: {
            f64 mean = p > 0.0 ? p : 1e-6;
            return y / mean + any_ln(mean);
        }
        case Metric::GammaDeviance: return 2.0 * (y / p - 1.0 - any_ln(y / p));
        case Metric::Tweedie: {
            f64 first = 2.0 - (f64)metric.parameter, second = 1.0 - (f64)metric.parameter, log = any_ln(p);
            return own_exp(first * log) / first - y * (own_exp(second * log) / second);
        }
        case Metric::TweedieDeviance: return tweedie_deviance(metric.parameter, p, y);
        case Metric::LabelSize: return fabs(y);
        case Metric::Calibration: return error_in_bin(metric, p, y);
        case Metric::Quantile: {
            f64 level = task.levels[output];
            return fmax(level * (y - p), (level - 1.0) * (y - p));
        }
        case Metric::Expectile: return expectile_side(task.levels[output], p - y) * (p - y) * (p - y);
        default: return 0.0;
    }
}

// The loss of a row under a metric that counts the row once, however many outputs it has.
INLINE f64 row_loss(Measured metric, const Measure& args, u32 row) {
    const Metric kind = metric.kind;
    const u64 pitch = args.page.pitch;
    if (kind == Metric::Weight) return 1.0;
    if (kind >= Metric::OutputSquared) {
        const f64 p = args.predictions[metric.index * pitch + row], y = label_of(args.page, args.task, metric.index, row);
        return kind == Metric::OutputSquared ? (p - y) * (p - y) : kind == Metric::OutputLabel ? y : y * y;
    }
    if (kind == Metric::Coverage) {
        bool is_above_lowest = args.task.outputs == 1, is_below_highest = false;
        for (u32 output = 0; output < args.task.outputs; output++) {
            is_above_lowest |= args.predictions[output * pitch + row] <= args.page.labels[row];
            is_below_highest |= args.page.labels[row] <= args.predictions[output * pitch + row];
        }
        return is_above_lowest && is_below_highest;
    }
    if (kind == Metric::Aft || kind == Metric::IntervalAccuracy) {
        const f32 lower = label_of(args.page, args.task, 0, row), upper = label_of(args.page, args.task, 1, row);
        if (kind == Metric::Aft) return aft_loss(args.task, args.page.margins[row], lower, upper);
        return lower <= args.predictions[row] && args.predictions[row] <= upper;
    }
    const f32* classes = args.predictions + row;
    const u32 true_class = (u32)args.page.labels[row];
    if (kind == Metric::MultiLogLoss) return negative_log(classes[true_class * pitch]);
    if (kind == Metric::MultiBrier) {
        f64 sum = 0.0;
        for (u32 output = 0; output < args.task.outputs; output++) {
            const f64 error = (f64)classes[output * pitch] - (f64)(output == true_class);
            sum += error * error;
        }
        return sum;
    }
    u32 best = 0;
    for (u32 other = 1; other < args.task.outputs; other++) {
        if (classes[other * pitch] > classes[best * pitch]) best = other;
    }
    if (kind == Metric::MultiCalibration) return error_in_bin(metric, classes[best * pitch], best == true_class);
    return best != true_class;
}

// Sums the weighted losses of each metric. Pages hold no rows of weight zero, so an infinite loss cannot become
// NaN here.
KERNEL(256) measure(Measure args) {
    __shared__ Digits shared;
    const Page& page = args.page;
    FOR_EACH_LAYER(at, args.count) {
        const Measured metric = args.metrics[at];
        const bool by_row = metric.kind == Metric::Weight || metric.kind >= Metric::MultiLogLoss;
        Exact sum(shared);
        FOR_EACH(row, metric.kind == Metric::OnHost ? 0 : page.rows) {
            for (u32 output = 0; output < (by_row ? 1 : args.task.outputs); output++) {
                f64 loss = by_row ? row_loss(metric, args, row)
                                  : loss_of(metric, args.task, output, args.predictions[(u64)output * page.pitch + row],
                                            label_of(page, args.task, output, row));
                sum.add(loss * (f64)weight_of(page, row));
            }
        }
        sum.add_to(args.sums[at]);
    }
}
