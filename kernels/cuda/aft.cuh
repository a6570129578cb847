// The accelerated failure time loss. This is the twin of the root crate's AFT objective in src/loss/objective,
// which explains the mathematics.

// The negative logarithm of a probability or density, with its first and second derivatives.
struct NegativeLog { f64 value, slope, curvature; };

constexpr f64 LN_ROOT_TAU = 0.9189385332046728, MAX_EXTREME_Z = 300.0, MAX_CURVATURE = 1e12, MIN_CURVATURE = 1e-16;

OUTLINE f64 normal_excess(f64 z) {
    const f64 t = 4.0 / (4.0 + z), u = 2.0 * t - 1.0, square = u * u;
    f64 sum = 0.0;
    const auto add_four = [&](f64 a, f64 b, f64 c, f64 d) { sum = sum * (square * square) + ((a + b * u) + square * (c + d * u)); };
    add_four(1.3880842931071742e-06, 1.081462526550906e-08, -1.439538682687203e-07, -1.2152797079344178e-08);
    add_four(2.540140098935555e-05, -6.716523542139422e-06, -7.029211667091185e-06, 7.240934647280633e-07);
    add_four(0.00014850675288127167, -0.00016645033867306402, -7.182035359461313e-05, 3.777181206804268e-05);
    add_four(-0.0011221573115865586, -0.001990356319466503, -9.33398988447084e-05, 0.000621468610569604);
    add_four(-0.0345561229237629, -0.008425916932422015, 0.007914132884963265, 0.0052001139380842215);
    add_four(0.4512142889789382, 0.29555112537981854, 0.10048917595268829, -0.01687948198029785);
    return t * sum;
}

INLINE NegativeLog aft_density(Distribution noise, f64 z) {
    if (noise == Distribution::Normal) return {z * z / 2.0 + LN_ROOT_TAU, z, 1.0};
    if (noise == Distribution::Logistic) {
        const f64 decay = own_exp(-fabs(z));
        return {fabs(z) + 2.0 * ln_1p(decay), copysign((1.0 - decay) / (1.0 + decay), z),
                2.0 * decay / ((1.0 + decay) * (1.0 + decay))};
    }
    const f64 w = own_exp(fmin(z, MAX_EXTREME_Z));
    return {w - z, w - 1.0, w};
}

OUTLINE NegativeLog aft_above(Distribution noise, f64 z) {
    if (noise == Distribution::Normal) {
        const f64 surprise = z * z / 2.0 + LN_ROOT_TAU;
        const f64 excess = normal_excess(fabs(z));
        if (z >= 0.0) return {surprise + own_ln(z + excess), z + excess, (z + excess) * excess};
        const f64 density = own_exp(-surprise), below = density / (excess - z);
        const f64 hazard = density / (1.0 - below);
        return {-ln_1p(-below), hazard, hazard * (hazard - z)};
    }
    if (noise == Distribution::Logistic) {
        const f64 decay = own_exp(-fabs(z));
        return {fmax(z, 0.0) + ln_1p(decay), (z > 0.0 ? 1.0 : decay) / (1.0 + decay),
                decay / ((1.0 + decay) * (1.0 + decay))};
    }
    const f64 w = own_exp(fmin(z, MAX_EXTREME_Z));
    return {w, w, w};
}

OUTLINE NegativeLog aft_below(Distribution noise, f64 z) {
    if (noise != Distribution::Extreme) {
        const NegativeLog mirrored = aft_above(noise, -z);
        return {mirrored.value, -mirrored.slope, mirrored.curvature};
    }
    const f64 w = own_exp(fmin(z, MAX_EXTREME_Z));
    if (w < 1e-5) return {w / 2.0 - z, w / 2.0 - 1.0, w / 2.0};
    const f64 survival = w < 700.0 ? own_exp(-w) : 0.0, rate = w * survival / (1.0 - survival);
    return {-ln_1p(-survival), -rate, rate * (rate + w - 1.0)};
}

INLINE NegativeLog aft_between(NegativeLog outer, NegativeLog inner) {
    const f64 ratio = own_exp(outer.value - inner.value), rest = fmax(1.0 - ratio, 1e-15);
    const f64 odds = ratio / rest, change = inner.slope - outer.slope;
    return {outer.value - own_ln(rest), outer.slope - odds * change,
            outer.curvature - odds * (inner.curvature - outer.curvature) + odds * (1.0 + odds) * change * change};
}

OUTLINE NegativeLog aft_likelihood(Distribution noise, f64 scale, f64 margin, f32 lower, f32 upper) {
    const f64 low = (own_ln(lower) - margin) / scale, high = (own_ln(upper) - margin) / scale;
    if (upper > MAX_F32) return lower > 0.0f ? aft_above(noise, low) : NegativeLog{0.0, 0.0, 0.0};
    if (!(lower > 0.0f)) return aft_below(noise, high);
    if (lower == upper) return aft_density(noise, low);
    if (low > 0.0) return aft_between(aft_above(noise, low), aft_above(noise, high));
    return aft_between(aft_below(noise, high), aft_below(noise, low));
}

INLINE f64 aft_loss(const Task& task, f64 margin, f32 lower, f32 upper) {
    const f64 change_of_variable = lower == upper ? own_ln((f64)task.scale * (f64)lower) : 0.0;
    return aft_likelihood(task.distribution, task.scale, margin, lower, upper).value + change_of_variable;
}

INLINE void aft_derivatives(const Task& task, f64 margin, f32 lower, f32 upper, f64& g, f64& h) {
    const f64 scale = task.scale;
    const NegativeLog at = aft_likelihood(task.distribution, scale, margin, lower, upper);
    const f64 slope = at.curvature > MAX_CURVATURE ? at.slope / at.curvature * MAX_CURVATURE : at.slope;
    g = -slope / scale, h = fmin(fmax(at.curvature, MIN_CURVATURE), MAX_CURVATURE) / (scale * scale);
}
