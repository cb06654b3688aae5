#include "compiler/driver/tuning_records.h"

#include <filesystem>
#include <fstream>

#include "runtime/base/error.h"
#include "runtime/base/json.h"
#include "runtime/base/output_file.h"

namespace rlxc {
namespace {

constexpr int kRecordsVersion = 1;

TuningRecords parse_records(const nlohmann::json& file) try {
  if (file.at("rlxc_tuning") != kRecordsVersion) {
    throw Error("its records have version {}, and this rlxc reads version {}", file["rlxc_tuning"].dump(),
                kRecordsVersion)
        .fix("upgrade rlxc, or name another file with --tuning");
  }
  TuningRecords records;
  for (const nlohmann::json& record : file.at("records")) {
    record.at("knobs").get_to(records[{record.at("target"), record.at("arch")}][record.at("kind")]);
  }
  return records;
} catch (const nlohmann::json::exception& error) {
  throw Error("it does not hold tuning records: {}", error.what()).fix("delete it, or name another with --tuning");
}

}  // namespace

TuningRecords read_tuning_records(const std::string& path) try {
  std::error_code unreachable;
  if (!std::filesystem::exists(path, unreachable)) return {};
  std::ifstream file(path);  // Not mapped, since `tune` replaces it.
  if (!file || !std::filesystem::is_regular_file(path, unreachable)) {
    throw Error("it is not a file that can be read").fix("name another with --tuning");
  }
  return parse_records(parse_json(std::string(std::istreambuf_iterator<char>(file), {})));
} catch (const Error& error) {
  throw error.within("{}", path);
}

void remove_if_damaged(const std::string& path) try { read_tuning_records(path); } catch (const Error&) {
  std::error_code kept;
  if (!std::filesystem::is_regular_file(path, kept)) return;
  const nlohmann::json file = nlohmann::json::parse(std::ifstream(path), nullptr, false);
  const bool is_later =
      file.contains("rlxc_tuning") && file["rlxc_tuning"].is_number() && file["rlxc_tuning"] > kRecordsVersion;
  if (!is_later) std::filesystem::remove(path, kept);
}

void save_tuning(const std::string& path, const TuningRecords::key_type& architecture, const Tuning& tuning) {
  TuningRecords records = read_tuning_records(path);  // Another process may have added some.
  for (const auto& [kind, knobs] : tuning) records[architecture][kind] = knobs;
  nlohmann::json file = {{"rlxc_tuning", kRecordsVersion}, {"records", nlohmann::json::array()}};
  for (const auto& [where, kinds] : records) {
    for (const auto& [kind, knobs] : kinds) {
      file["records"].push_back({{"target", where.first}, {"arch", where.second}, {"kind", kind}, {"knobs", knobs}});
    }
  }
  std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
  write_file(path, file.dump(1) + "\n");
}

}  // namespace rlxc
