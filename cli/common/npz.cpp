#include "cli/common/npz.h"

#include <zip.h>

#include "runtime/base/file_checks.h"
#include "runtime/base/npy.h"
#include "runtime/package/zip_archive.h"

namespace rlxc::cli {
namespace {

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

constexpr std::string_view kExtension = ".npy";

Blob read_member(zip_t* archive, zip_stat_t& member, zip_int64_t index) {
  if (zip_stat_index(archive, index, 0, &member) != 0) return {};
  const Blob bytes = Blob::allocate(member.size + 1);  // Reading past the end makes libzip check the CRC.
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, index, 0), zip_fclose);
  const bool is_whole = file &&
                        zip_fread(file.get(), bytes.data(), bytes.size()) == static_cast<zip_int64_t>(member.size) &&
                        zip_fread(file.get(), bytes.data(), 1) == 0;
  return is_whole ? bytes.slice(0, member.size) : Blob();
}

}  // namespace

bool is_npz(const Blob& file) { return file.view().starts_with("PK"); }

NamedArrays read_npz(const std::string& path) {
  const Blob file = Blob::map_file(path);
  try {
    refuse_spoiled_file(file.view());
  } catch (const Error& error) {
    throw error.within("{}", path);
  }
  const Archive archive(zip_open(path.c_str(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive && is_npz(file)) throw Error("'{}' is cut short or damaged", path).fix("copy or download it again");
  if (!archive) {
    throw Error("'{}' is not a whole .npz file", path)
        .fix("save it with numpy.savez; give a .npy or .pb file with --input NAME=FILE");
  }
  NamedArrays arrays;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member{};
    const Blob bytes = read_member(archive.get(), member, index);
    if (bytes.size() == 0) {
      throw Error("entry {} of '{}' is damaged", index, path).fix("save it again with numpy.savez");
    }
    const std::string name = member.name;
    try {
      arrays.emplace_back(name.substr(0, name.rfind(kExtension)), parse_npy(bytes));
    } catch (const Error& error) {
      throw error.within("'{}' in '{}'", name, path);
    }
  }
  return arrays;
}

void write_npz(const std::string& path, const NamedArrays& arrays) {
  constexpr uint16_t kAlignment = 64;
  std::vector<NewMember> members;
  for (const auto& [name, array] : arrays)
    members.push_back({name + std::string(kExtension), {Blob::copy(npy_bytes(array))}});
  write_zip(members, kAlignment, path);
}

}  // namespace rlxc::cli
