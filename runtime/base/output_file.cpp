#include "runtime/base/output_file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <random>

#include "runtime/base/mapped_file.h"

namespace rlxc {
namespace {

constexpr size_t kLargestWrite = size_t{16} << 20;  // Interrupts are noticed between writes.

std::string path_of_descriptor(int descriptor) { return fmt::format("/proc/self/fd/{}", descriptor); }

// The standard stream that /dev/stdout and its like stand for, or -1.
int standard_stream(const std::string& path, const struct stat& status) {
  std::error_code absent;
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat open{};
    const bool is_same = fstat(stream, &open) == 0 && open.st_dev == status.st_dev && open.st_ino == status.st_ino;
    if (is_same && std::filesystem::is_symlink(path, absent)) return stream;
  }
  return -1;
}

// Returns -1 where the file system has no such files, or where there is no /proc through which to name one.
int open_nameless(const std::filesystem::path& beside, mode_t mode) {
  const int descriptor = open((beside.parent_path() / ".").c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
  if (descriptor < 0 || access(path_of_descriptor(descriptor).c_str(), F_OK) == 0) return descriptor;
  close(descriptor);
  return -1;
}

}  // namespace

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  InputFiles::current().refuse_to_overwrite(path_);
  struct stat status{};
  const bool exists = stat(path_.c_str(), &status) == 0;
  const int stream = exists ? standard_stream(path_, status) : -1;
  is_in_place_ = exists && (!S_ISREG(status.st_mode) || stream >= 0);  // Renaming would replace a device or a pipe.
  const mode_t mode = exists ? 0600 : 0666;
  if (is_in_place_) {
    descriptor_ = stream >= 0 ? fcntl(stream, F_DUPFD_CLOEXEC, 0) : open(path_.c_str(), O_WRONLY | O_CLOEXEC);
  } else if (descriptor_ = open_nameless(path_, mode); descriptor_ < 0) {
    take_temporary_name();
    descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, mode);
  }
  if (descriptor_ < 0) fail();
}

OutputFile::~OutputFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void OutputFile::take_temporary_name() {
  deferred_.emplace();
  temporary_ = fmt::format("{}.{:08x}.tmp", path_, std::random_device()());
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    InterruptHook::poll();
    const ssize_t written = ::write(descriptor_, bytes.data(), std::min(bytes.size(), kLargestWrite));
    if (written < 0 && errno != EINTR) fail();
    bytes.remove_prefix(std::max<ssize_t>(written, 0));
  }
}

int64_t OutputFile::seek(int64_t offset, int whence) {
  const int64_t position = lseek(descriptor_, offset, whence);
  if (position < 0) fail();
  return position;
}

void OutputFile::commit() {
  InterruptHook::poll();
  InputFiles::current().check();
  if (!is_in_place_ && temporary_.empty()) {
    take_temporary_name();  // A link cannot replace a file.
    const std::string nameless = path_of_descriptor(descriptor_);
    if (linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, temporary_.c_str(), AT_SYMLINK_FOLLOW) != 0) fail();
  }
  if (close(std::exchange(descriptor_, -1)) != 0) fail();
  if (is_in_place_) return;
  copy_permissions(path_, temporary_);
  if (rename(temporary_.c_str(), path_.c_str()) != 0) fail();
  temporary_.clear();
  deferred_.reset();
}

void OutputFile::fail() const {
  throw Error("cannot write '{}': {}", path_, std::strerror(errno))
      .fix("name a file in a folder that exists, is writable and has room");
}

void write_file(const std::string& path, std::string_view bytes) {
  OutputFile file(path);
  file.write(bytes);
  file.commit();
}

void copy_permissions(const std::string& from, const std::string& to) {
  constexpr const char* kAccessList = "system.posix_acl_access";
  struct stat old{};
  if (stat(from.c_str(), &old) != 0) return;
  const int file = open(to.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return;
  const bool has_group = fchown(file, old.st_uid, old.st_gid) == 0 || fchown(file, -1, old.st_gid) == 0;
  std::string list(size_t{1} << 16, '\0');
  const ssize_t size = getxattr(from.c_str(), kAccessList, list.data(), list.size());
  size > 0 ? fsetxattr(file, kAccessList, list.data(), size, 0) : fremovexattr(file, kAccessList);
  // Another group gets no more than everyone had.
  const mode_t mode = old.st_mode & (S_ISDIR(old.st_mode) ? 07777 : 0777);
  fchmod(file, has_group ? mode : mode & (~S_IRWXG | mode << 3));
  close(file);
}

}  // namespace rlxc
