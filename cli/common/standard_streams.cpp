#include "cli/common/standard_streams.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "runtime/base/error.h"

namespace rlxc::cli {

// Each `open` gets the lowest free number. Messages may be lost, but results may not: using a folder fails.
void hold_closed_streams() {
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) != -1) continue;
    if ((stream == STDERR_FILENO ? open("/dev/null", O_WRONLY) : open("/", O_PATH)) == stream) continue;
    throw Error("the standard stream {} is closed", stream).fix("open it, or redirect it to a file");
  }
}

void flush_output() {
  if (std::fflush(stdout) == 0 && std::ferror(stdout) == 0) return;
  throw Error("cannot write to standard output").fix("send it somewhere that is open and has room");
}

}  // namespace rlxc::cli
