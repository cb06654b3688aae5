// Ordinary CUDA C++, so that the simulator is tried on PTX that nvcc wrote.
#include <cuda_fp16.h>

#define KERNEL extern "C" __global__ void

constexpr unsigned kWarp = 0xFFFFFFFF;

__device__ int global_thread() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL scale_and_add(const float* __restrict__ x, float* y, float scale, int size) {
  for (int i = global_thread(); i < size; i += gridDim.x * blockDim.x) y[i] += scale * x[i];
}

// C = A^T B for A of [k, m] and B of [k, n]. A block of 16x16 threads makes 64x64 of C, and all extents divide.
KERNEL matmul(const float* a, const float* b, float* c, int m, int n, int k) {
  __shared__ float4 a_tile[16][16], b_tile[16][16];
  const int x = threadIdx.x, y = threadIdx.y;
  float4 sums[4] = {};
  for (int start = 0; start < k; start += 16) {
    a_tile[y][x] = *reinterpret_cast<const float4*>(a + (start + y) * m + blockIdx.y * 64 + x * 4);
    b_tile[y][x] = *reinterpret_cast<const float4*>(b + (start + y) * n + blockIdx.x * 64 + x * 4);
    __syncthreads();
#pragma unroll
    for (int i = 0; i < 16; ++i) {
      const float4 u = a_tile[i][y], v = b_tile[i][x];
      const float column[] = {u.x, u.y, u.z, u.w};
      for (int row = 0; row < 4; ++row) {
        sums[row].x += column[row] * v.x;
        sums[row].y += column[row] * v.y;
        sums[row].z += column[row] * v.z;
        sums[row].w += column[row] * v.w;
      }
    }
    __syncthreads();
  }
  for (int row = 0; row < 4; ++row) {
    *reinterpret_cast<float4*>(c + (blockIdx.y * 64 + y * 4 + row) * n + blockIdx.x * 64 + x * 4) = sums[row];
  }
}

template <class Combine>
__device__ float reduce_block(float value, Combine combine) {
  extern __shared__ float partial[];
  for (int distance = 16; distance; distance /= 2) value = combine(value, __shfl_xor_sync(kWarp, value, distance));
  __syncthreads();
  if (threadIdx.x % 32 == 0) partial[threadIdx.x / 32] = value;
  __syncthreads();
  value = partial[0];
  for (int warp = 1; warp < blockDim.x / 32; ++warp) value = combine(value, partial[warp]);
  return value;
}

KERNEL softmax(const __half* x, __half* y, int columns) {
  x += blockIdx.x * columns;
  y += blockIdx.x * columns;
  float top = -INFINITY, sum = 0;
  for (int i = threadIdx.x; i < columns; i += blockDim.x) top = fmaxf(top, x[i]);
  top = reduce_block(top, [](float a, float b) { return fmaxf(a, b); });
  for (int i = threadIdx.x; i < columns; i += blockDim.x) sum += expf(float(x[i]) - top);
  sum = reduce_block(sum, [](float a, float b) { return a + b; });
  for (int i = threadIdx.x; i < columns; i += blockDim.x) y[i] = expf(float(x[i]) - top) / sum;
}

KERNEL histogram(const unsigned char* bytes, int* counts, int size) {
  __shared__ int own[256];
  own[threadIdx.x] = 0;
  __syncthreads();
  for (int i = global_thread(); i < size; i += gridDim.x * blockDim.x) atomicAdd(&own[bytes[i]], 1);
  __syncthreads();
  atomicAdd(&counts[threadIdx.x], own[threadIdx.x]);
}

// Lanes leave the loop at different times, and must all be back for the scan.
KERNEL collatz_prefix_sums(const long long* starts, int* sums) {
  int steps = 0;
  for (long long n = starts[global_thread()]; n != 1; ++steps) n = n % 2 ? 3 * n + 1 : n / 2;
  for (int distance = 1; distance < 32; distance *= 2) {
    const int before = __shfl_up_sync(kWarp, steps, distance);
    if (threadIdx.x % 32 >= distance) steps += before;
  }
  sums[global_thread()] = steps;
}

// Indexing by data keeps the array in local memory.
KERNEL sort_rows(short* rows) {
  short own[24];
  short* row = rows + global_thread() * 24;
  for (int i = 0; i < 24; ++i) {
    int j = i;
    for (; j > 0 && own[j - 1] > row[i]; --j) own[j] = own[j - 1];
    own[j] = row[i];
  }
  for (int i = 0; i < 24; ++i) row[i] = own[i];
}

KERNEL keep_positive(const int* x, int* kept, int* counts) {
  const int value = x[global_thread()], lane = threadIdx.x % 32;
  const unsigned ballot = __ballot_sync(kWarp, value > 0);
  if (value > 0) kept[global_thread() - lane + __popc(ballot & ((1U << lane) - 1))] = value;
  counts[blockIdx.x] = __syncthreads_count(value > 0);
}

// The math library is long stretches of bit tricks, directed roundings and conversions.
template <class T>
__device__ void apply_functions(const T* x, T* y) {
  const T v = x[global_thread()];
  const T results[] = {exp(v), log(fabs(v)), tanh(v), erf(v), sqrt(fabs(v)), 1 / v, floor(v), fmod(v, T(0.75))};
  for (int i = 0; i < 8; ++i) y[global_thread() * 8 + i] = results[i];
}

KERNEL functions_f32(const float* x, float* y) { apply_functions(x, y); }
KERNEL functions_f64(const double* x, double* y) { apply_functions(x, y); }

KERNEL integers(const int* x, const int* y, long long* results) {
  const int a = x[global_thread()], b = y[global_thread()];
  const long long all[] = {a / b, a % b, a / 7, unsigned(a) % 1000, 1LL * a * b / 12345, __dp4a(a, b, 5), a >> (b & 31),
                           (signed char)(a >> 8)};
  for (int i = 0; i < 8; ++i) results[global_thread() * 8 + i] = all[i];
}
