#pragma once

// The arguments of serve.

#include "cli/common/text_arguments.h"

namespace rlxc::cli {

inline void add_serve_options(CLI::App& command, Options& options) {
  add_reply_options(command, options);
  serve::ServeOptions& server = options.server;
  command.add_option("--host", server.host, "The address to listen on; any but loopback needs a key")
      ->capture_default_str();
  CLI::Option* key =
      command.add_option("--api-key-file", options.api_key_file, "A file with the key that callers must send")
          ->type_name("FILE")
          ->check([](const std::string& path) { return std::string(path.empty() ? "it is empty" : ""); });
  command.add_flag("--no-api-key", server.is_open, "Let anyone who can reach --host call")->excludes(key);

  const auto add_limit = [&](const char* flag, auto& value, double least, double most, const char* help) {
    using Number = std::remove_reference_t<decltype(value)>;
    command.add_option(flag, value, help)
        ->check(CLI::Range(static_cast<Number>(least), static_cast<Number>(most)))
        ->capture_default_str();
  };
  const auto add_mebibytes = [&](const char* flag, int64_t& bytes, int most, const char* help) {
    command
        .add_option_function<double>(
            flag, [&bytes](double mib) { bytes = static_cast<int64_t>(mib * (1 << 20)); }, help)
        ->check(CLI::Range(0.01, static_cast<double>(most)))
        ->default_str(std::to_string(bytes >> 20));
  };
  add_limit("--port", server.port, 0, 65535, "0 picks a free one");
  add_limit("--max-running", server.engine.sequences, 1, 4096, "Sequences that run at once");
  add_limit("--max-waiting", server.queue, 1, 65536, "Sequences that may wait; further requests get 503");
  add_mebibytes("--kv-cache-mib", server.engine.cache_bytes, 1 << 30, "Memory for the KV cache");
  add_mebibytes("--max-body-mib", server.body_bytes, 256, "The largest body of a request");
  add_limit("--client-timeout", server.client_seconds, 0.1, 86400, "Seconds that a client may stall, in each request");
  add_limit("--drain-timeout", server.drain_seconds, 0, 86400, "Seconds that requests get to finish after SIGTERM");
}

}  // namespace rlxc::cli
