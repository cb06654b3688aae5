#include "runtime/session/transfer.h"

#include <algorithm>
#include <utility>

#include "runtime/base/thread_pool.h"

namespace rlxc {

void copy_in_parallel(const std::byte* from, int64_t size, std::byte* to) {
  constexpr int64_t kPiece = 128 << 10, kFewestPieces = 8;
  constexpr int kMostThreads = 8;  // More only wait for memory.
  if (size < kFewestPieces * kPiece) {
    std::copy_n(from, size, to);
    return;
  }
  static const int threads = std::min(available_threads(), kMostThreads);
  parallel_for(threads, (size + kPiece - 1) / kPiece, [&](int64_t piece) {
    std::copy_n(from + piece * kPiece, std::min(kPiece, size - piece * kPiece), to + piece * kPiece);
  });
}

void Transfer::cut(const Module& module, const Copy& copy) {
  constexpr int64_t kMostChunks = 16;
  if (copy == last_) return;
  last_ = {};
  const int64_t size = copy.from.size, step = aligned_size(std::max(kFewestBytes / 2, size / kMostChunks + 1));
  const bool is_upload = copy.from.memory->host.data() != nullptr;
  chunks_.resize((size + step - 1) / step);
  for (int64_t offset = 0; Chunk & chunk : chunks_) {
    const int64_t length = std::min(step, size - offset);
    const Copy part{copy.from.slice(offset, length), copy.to.slice(offset, length)};
    Job job;
    (is_upload ? job.uploads : job.downloads).push_back(part);
    chunk.offset = std::exchange(offset, offset + step);
    chunk.staged = (is_upload ? part.from : part.to).bytes();
    module.record_in(chunk.recording, std::move(job));
  }
  last_ = copy;
}

void Transfer::upload(const Module& module, const std::byte* from, const Copy& copy) {
  cut(module, copy);
  for (Recording* last = nullptr; const auto& [offset, staged, recording] : chunks_) {
    copy_in_parallel(from + offset, std::ssize(staged), staged.data());
    recording->start(std::exchange(last, recording.get()));
  }
  for (const Chunk& chunk : chunks_) chunk.recording->wait();
}

void Transfer::download(const Module& module, const Copy& copy, std::byte* to) {
  cut(module, copy);
  for (Recording* last = nullptr; const Chunk& chunk : chunks_) {
    chunk.recording->start(std::exchange(last, chunk.recording.get()));
  }
  for (const auto& [offset, staged, recording] : chunks_) {
    recording->wait();
    copy_in_parallel(staged.data(), std::ssize(staged), to + offset);
  }
}

}  // namespace rlxc
