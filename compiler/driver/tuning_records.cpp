#include "compiler/driver/tuning_records.h"

#include <filesystem>

#include "runtime/base/blob.h"
#include "runtime/base/error.h"
#include "runtime/base/json.h"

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
  return std::filesystem::exists(path, unreachable) ? parse_records(parse_json(Blob::map_file(path).view()))
                                                    : TuningRecords();
} catch (const Error& error) {
  throw error.within("{}", path);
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
