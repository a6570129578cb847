// Every kernel, as one module. Each must give the same bits as its twin on the CPU. So keep the order of
// floating-point operations, and use only those built-in functions that are exactly rounded.

#include "base.cuh"
#include "arguments.cuh"
#include "math.cuh"
#include "exact.cuh"
#include "page.cuh"
#include "aft.cuh"

#include "gradient.cu"
#include "buckets.cu"
#include "histogram.cu"
#include "margins.cu"
#include "metric.cu"
#include "predict.cu"
#include "rank.cu"
#include "split.cu"
