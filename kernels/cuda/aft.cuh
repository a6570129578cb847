// Accelerated failure times: the twin of src/objective/aft.rs in the root crate, which explains it.

struct Point { f64 z, cumulative, density, slope; };

OUTLINE f64 normal_tail(f64 x, f64 density) {
    if (x < 3.0) {
        f64 sum = 1.0;
        for (u32 n = 32; n > 0; n--) sum = 1.0 + sum * (x * x / (f64)(2 * n + 1));
        return 0.5 - density * x * sum;
    }
    f64 rest = x;
    for (u32 n = 48; n > 0; n--) rest = x + (f64)n / rest;
    return density / rest;
}

OUTLINE Point aft_point(Distribution distribution, f64 scale, f64 margin, f32 time) {
    if (time == 0.0f) return {0.0, 0.0, 0.0, 0.0};
    if (time > MOST_F32) return {0.0, 1.0, 0.0, 0.0};
    const f64 z = (own_ln(time) - margin) / scale;
    if (distribution == Distribution::Normal) {
        f64 density = own_exp(-z * z / 2.0) * 0.3989422804014327;
        f64 erf = copysign(1.0 - 2.0 * normal_tail(fabs(z), density), z);
        return {z, 0.5 * (1.0 + erf), density, -z * density};
    }
    const f64 w = own_exp(z);
    if (distribution == Distribution::Logistic) {
        f64 density = w / (1.0 + w) / (1.0 + w);
        return {z, w / (1.0 + w), density, density * ((1.0 - w) / (1.0 + w))};
    }
    f64 survival = w < 708.0 ? own_exp(-w) : 0.0;
    return {z, 1.0 - survival, w * survival, (1.0 - w) * (w * survival)};
}

INLINE f64 aft_loss(const Task& task, f64 margin, f32 lower, f32 upper) {
    const f64 scale = task.scale;
    const Point low = aft_point(task.distribution, scale, margin, lower);
    f64 likelihood = lower == upper ? low.density / (scale * (f64)lower)
                                    : aft_point(task.distribution, scale, margin, upper).cumulative - low.cumulative;
    return -own_ln(fmax(likelihood, 1e-12));
}

INLINE void aft_derivatives(const Task& task, f64 margin, f32 lower, f32 upper, f64& g, f64& h) {
    const f64 scale = task.scale, most = 15.0;
    const Point low = aft_point(task.distribution, scale, margin, lower);
    const bool normal = task.distribution == Distribution::Normal, logistic = task.distribution == Distribution::Logistic;
    if (lower == upper) {
        f64 w = own_exp(low.z);
        g = (normal ? -low.z : logistic ? (1.0 - w) / (1.0 + w) : 1.0 - w) / scale;
        h = (normal ? 1.0 : logistic ? 2.0 * low.density : w) / (scale * scale);
    } else {
        const Point high = aft_point(task.distribution, scale, margin, upper);
        f64 mass = high.cumulative - low.cumulative, change = high.density - low.density;
        g = change / (scale * mass);
        h = (change * change - mass * (high.slope - low.slope)) / (scale * mass * (scale * mass));
        const bool early = low.z > 0.0 || high.z > 0.0, censored = early ? lower == 0.0f : upper > MOST_F32;
        if (!(fabs(g) <= MOST_F64)) {
            g = censored ? 0.0 : early ? (logistic ? -1.0 / scale : -most) : normal ? most : 1.0 / scale;
        }
        if (!(fabs(h) <= MOST_F64)) h = censored || logistic ? 0.0 : normal ? 1.0 / (scale * scale) : early ? most : 0.0;
    }
    g = fmin(fmax(g, -most), most), h = fmin(fmax(h, 1e-16), most);
}
