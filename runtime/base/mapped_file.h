#pragma once

// A mapping shows what its file holds now. `cp` over the file changes the bytes under their reader, and reading those
// that are gone raises SIGBUS. A FileWatch turns both into an error.

#include <memory>
#include <set>
#include <string>

#include "runtime/base/blob.h"
#include "runtime/base/error.h"

namespace rlxc {

class MappedFile;

// While a file is watched, what has been cut from it reads as zeros. Every other SIGBUS goes to the handler that the
// process had before. Threads may share a watch that no longer grows.
class FileWatch {
 public:
  FileWatch() = default;
  explicit FileWatch(const Blob& bytes) { add(bytes); }

  void add(const Blob& bytes);  // Nothing, unless they are a file's.

  // Throws if a file has been written to since it was mapped. Renaming another over it does not count.
  void check() const;
  // The same at the cost of reading a clock. It may miss a write of the last 50 µs that did not first empty the file.
  void poll() const;

  // Runs `work`, which reads the files. If they change, that explains whatever it throws.
  template <class Work>
  void during(const Work& work) const {
    check();
    try {
      work();
    } catch (const Error&) {
      check();
      throw;
    }
    check();
  }

  void refuse_to_overwrite(const std::string& output) const;

 private:
  std::set<std::shared_ptr<MappedFile>> files_;
};

// Watches every file that this thread maps while it lives. No OutputFile replaces one, or appears after one has
// changed.
class InputFiles : public FileWatch {
 public:
  InputFiles();
  InputFiles(const InputFiles&) = delete;
  InputFiles& operator=(const InputFiles&) = delete;
  ~InputFiles();

  static const FileWatch& current();  // The outermost, or an empty one.

 private:
  friend class Blob;

  InputFiles* outer_;
};

}  // namespace rlxc
