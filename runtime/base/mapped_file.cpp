#include "runtime/base/mapped_file.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <map>
#include <mutex>

namespace rlxc {

// What the handler of SIGBUS knows of a file.
struct FileState {
  std::atomic<int> watches = 0;
  std::atomic<bool> has_changed = false;
};

// A mapping of a file, whose faults the handler can tell from all others.
class FilePages {
 public:
  FilePages(int descriptor, size_t size, int protection, FileState& state)
      : start_(static_cast<std::byte*>(mmap(nullptr, size, protection, MAP_PRIVATE, descriptor, 0))),
        size_(size),
        state_(state) {
    if (start_ == MAP_FAILED) throw Error("{}", std::strerror(errno)).fix("copy it to a local disk");
    const std::scoped_lock lock(registry().mutex);
    registry().by_end[start_ + size_] = this;
  }
  FilePages(const FilePages&) = delete;
  FilePages& operator=(const FilePages&) = delete;

  ~FilePages() {
    std::unique_lock lock(registry().mutex);
    registry().by_end.erase(start_ + size_);
    lock.unlock();
    munmap(start_, size_);
  }

  std::byte* start() const { return start_; }

 private:
  struct Registry {
    std::mutex mutex;  // No thread reads a mapping while it holds this, so the handler may take it.
    std::map<const std::byte*, const FilePages*> by_end;
    struct sigaction previous{};
  };

  // Never destroyed, since models may outlive static objects.
  static Registry& registry() {
    static Registry* const instance = [] {
      auto* fresh = new Registry;
      const auto unlock = [] { registry().mutex.unlock(); };
      pthread_atfork([] { registry().mutex.lock(); }, unlock, unlock);
      sigaction(SIGBUS, nullptr, &fresh->previous);
      struct sigaction action = fresh->previous;
      action.sa_sigaction = on_bus_error;
      action.sa_flags = SA_SIGINFO | SA_ONSTACK | (action.sa_flags & (SA_RESTART | SA_NODEFER));
      sigaction(SIGBUS, &action, nullptr);
      return fresh;
    }();
    return *instance;
  }

  static bool replace_with_zeros(const std::byte* address) {
    const std::scoped_lock lock(registry().mutex);
    const auto found = registry().by_end.upper_bound(address);
    if (found == registry().by_end.end()) return false;
    const FilePages& pages = *found->second;
    if (address < pages.start_ || pages.state_.watches == 0) return false;
    pages.state_.has_changed = true;
    constexpr int kFlags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_NORESERVE;
    return mmap(pages.start_, pages.size_, PROT_READ | PROT_WRITE, kFlags, -1, 0) != MAP_FAILED;
  }

  static void on_bus_error(int number, siginfo_t* info, void* context) {
    const bool is_fault = info->si_code > 0;
    if (is_fault && replace_with_zeros(static_cast<std::byte*>(info->si_addr))) return;
    const struct sigaction& previous = registry().previous;
    if (previous.sa_handler == SIG_IGN && !is_fault) return;
    const bool is_fatal = previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN;
    if (is_fatal || (previous.sa_flags & SA_RESETHAND) != 0) std::signal(number, SIG_DFL);
    if (is_fatal) {
      std::raise(number);
    } else if ((previous.sa_flags & SA_SIGINFO) != 0) {
      previous.sa_sigaction(number, info, context);
    } else {
      previous.sa_handler(number);
    }
  }

  std::byte* start_;
  size_t size_;
  FileState& state_;
};

// A file as it was when it was mapped. It keeps no descriptor, since a model may have a file for each tensor.
class MappedFile : public FileState {
 public:
  MappedFile(const std::string& path, int descriptor, const struct stat& status)
      : path_(std::filesystem::canonical(path)),
        status_(status),
        canary_(descriptor, sizeof kCanary, PROT_READ | PROT_WRITE, *this) {
    ++watches;
    canary() = kCanary;
    --watches;
  }

  bool is(const struct stat& other) const { return other.st_dev == status_.st_dev && other.st_ino == status_.st_ino; }

  void check(bool asks_system) {
    struct stat now{};
    if (asks_system && stat(path_.c_str(), &now) == 0 && is(now) &&
        (now.st_size != status_.st_size || now.st_mtim.tv_sec != status_.st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != status_.st_mtim.tv_nsec)) {
      has_changed = true;
    }
    if (!has_changed && canary() == kCanary) return;
    throw Error("'{}' has changed, or become unreadable, while it was in use", path_)
        .fix("load it again; to replace a file that is in use, rename the new one over it, as `mv` does");
  }

  void poll(std::chrono::steady_clock::time_point now) {
    const bool is_due = now >= next_look_.load(std::memory_order_relaxed);
    if (is_due) next_look_.store(now + kLookInterval, std::memory_order_relaxed);
    check(is_due);
  }

 private:
  static constexpr uint64_t kCanary = 0x9e3779b97f4a7c15;
  static constexpr std::chrono::microseconds kLookInterval{50};  // A look takes about 1.

  // It lies in a private copy of the first page. Emptying a file discards even those, so one load tells.
  volatile uint64_t& canary() const { return *reinterpret_cast<volatile uint64_t*>(canary_.start()); }

  std::string path_;
  struct stat status_;
  FilePages canary_;
  std::atomic<std::chrono::steady_clock::time_point> next_look_ = {};
};

namespace {

thread_local InputFiles* innermost_inputs = nullptr;

// The deleter of a Blob that is a file's, by which the file is found.
struct FileOwner {
  std::shared_ptr<MappedFile> file;
  std::shared_ptr<FilePages> pages;

  void operator()(std::byte* /*start*/) { pages.reset(); }
};

}  // namespace

Blob Blob::map_file(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) throw Error("cannot open '{}': {}", path, std::strerror(errno)).fix("check the path");
  const std::unique_ptr<const int, void (*)(const int*)> closer(&descriptor, [](const int* open) { close(*open); });
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    throw Error("'{}' is not a file", path).fix("give the path of the file itself");
  }
  if (status.st_size == 0) return {};
  try {
    const auto file = std::make_shared<MappedFile>(path, descriptor, status);
    const auto pages = std::make_shared<FilePages>(descriptor, status.st_size, PROT_READ, *file);
    Blob bytes({pages->start(), FileOwner{file, pages}}, status.st_size);
    for (InputFiles* inputs = innermost_inputs; inputs; inputs = inputs->outer_) inputs->add(bytes);
    return bytes;
  } catch (const Error& error) {
    throw error.within("cannot map '{}'", path);
  }
}

bool Blob::is_mapped_file() const { return std::get_deleter<FileOwner>(start_) != nullptr; }

void FileWatch::add(const Blob& bytes) {
  const FileOwner* owner = std::get_deleter<FileOwner>(bytes.start_);
  if (!owner || files_.contains(owner->file)) return;
  ++owner->file->watches;
  files_.emplace(owner->file.get(), [file = owner->file](MappedFile* /*same*/) { --file->watches; });
}

void FileWatch::check() const {
  for (const auto& file : files_) file->check(true);
}

void FileWatch::poll() const {
  if (files_.empty()) return;
  const auto now = std::chrono::steady_clock::now();
  for (const auto& file : files_) file->poll(now);
}

void FileWatch::refuse_to_overwrite(const std::string& output) const {
  struct stat status{};
  if (files_.empty() || stat(output.c_str(), &status) != 0) return;
  for (const auto& file : files_) {
    if (file->is(status)) throw Error("'{}' is an input, and would be lost", output).fix("write to another file");
  }
}

InputFiles::InputFiles() : outer_(std::exchange(innermost_inputs, this)) {}

InputFiles::~InputFiles() { innermost_inputs = outer_; }

const FileWatch& InputFiles::current() {
  static const FileWatch none;
  const InputFiles* inputs = innermost_inputs;
  while (inputs && inputs->outer_) inputs = inputs->outer_;
  return inputs ? *inputs : none;
}

}  // namespace rlxc
