// Prints this machine's f32 multiply-add rate in GFLOP/s and its read bandwidth in GB/s, for a number of threads.
// It shares no code with rlxc.

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <string>
#include <thread>
#include <vector>

namespace {

#if defined(__AVX512F__)
constexpr int kLanes = 16;
#elif defined(__AVX__)
constexpr int kLanes = 8;
#else
constexpr int kLanes = 4;
#endif
using Vector [[gnu::vector_size(kLanes * sizeof(float))]] = float;

constexpr int kChains = 12;  // Independent sums, enough to fill the pipelines.
constexpr long kSteps = 20'000'000;
constexpr size_t kBytes = size_t{1} << 30;
volatile float sink = 1;

void multiply_add() {
  const Vector factor = Vector{} + sink * 0.5F;
  std::array<Vector, kChains> sums{};
  for (Vector& sum : sums) sum += sink;
  for (long step = 0; step < kSteps; ++step) {
#pragma GCC unroll 12
    for (Vector& sum : sums) sum = sum * factor + factor;
  }
  for (const Vector& sum : sums) sink = sum[0] + sum[kLanes - 1];
}

// Four streams at once, which is what the prefetchers need to reach the memory's rate.
void read(const Vector* data, size_t count) {
  std::array<Vector, 4> sums{};
  for (size_t i = 0; i < count / 4; ++i) {
#pragma GCC unroll 4
    for (size_t stream = 0; stream < 4; ++stream) sums[stream] += data[stream * (count / 4) + i];
  }
  for (const Vector& sum : sums) sink = sum[0] + sum[kLanes - 1];
}

template <class Work>
double best_seconds(int threads, Work work) {
  double best = 1e9;
  for (int round = 0; round < 10; ++round) {
    const auto start = std::chrono::steady_clock::now();
    std::vector<std::jthread> workers(threads);
    for (int thread = 0; thread < threads; ++thread) workers[thread] = std::jthread(work, thread);
    workers.clear();
    best = std::min(best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  const int threads = argc > 1 ? std::stoi(argv[1]) : 1;
  const std::vector<Vector> data(kBytes / sizeof(Vector), Vector{} + 1);
  const size_t share = data.size() / threads;
  const double flops = 2.0 * kLanes * kChains * kSteps * threads / best_seconds(threads, [](int) { multiply_add(); });
  const double bytes = kBytes / best_seconds(threads, [&](int thread) { read(data.data() + share * thread, share); });
  std::printf("%.1f %.1f\n", flops / 1e9, bytes / 1e9);
}
