#pragma once

namespace rlxc::cli {

// Call it first. The next file opened would take the number of a standard stream that is closed, and get its text.
void hold_closed_streams();

// Throws if any write to standard output has failed.
void flush_output();

}  // namespace rlxc::cli
