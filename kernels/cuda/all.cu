// Every kernel, as one module. Each gives the bits of its twin on the CPU, so keep the order of
// floating-point operations, and use no function of the platform that is not exactly rounded.

#include "base.cuh"
#include "arguments.cuh"
#include "math.cuh"
#include "exact.cuh"
#include "page.cuh"
#include "aft.cuh"

#include "gradient.cu"
#include "histogram.cu"
#include "margins.cu"
#include "metric.cu"
#include "predict.cu"
#include "split.cu"
