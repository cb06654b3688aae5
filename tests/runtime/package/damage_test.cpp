#include <algorithm>
#include <filesystem>
#include <fstream>
#include <random>

#include "compiler/driver/package.h"
#include "runtime/base/output_file.h"
#include "tests/runtime/package/sample.h"

namespace rlxc {
namespace {

namespace fs = std::filesystem;

// Cuts the bytes, or alters a few. Digits and all-ones words get past a parser and into the checks behind it.
std::string damage(std::string bytes, std::mt19937& random) {
  std::vector<size_t> content;  // Padding would otherwise take most of the blows.
  for (size_t i = 0; i < bytes.size(); ++i) {
    const bool is_padding =
        (bytes[i] == ' ' || bytes[i] == 0) && i >= 8 && bytes.compare(i - 8, 8, bytes, i - 7, 8) == 0;
    if (!is_padding) content.push_back(i);
  }
  const size_t at = content[random() % content.size()], digit = bytes.find_first_of("0123456789", at);
  const auto how = random() % 5;
  if (how == 0) bytes.resize(at);
  if (how == 1) bytes[at] = static_cast<char>(bytes[at] ^ 1 << random() % 8);
  if (how == 2) bytes[at] = static_cast<char>(random());
  if (how == 3) std::fill_n(&bytes[at], std::min<size_t>(8, bytes.size() - at), '\xff');
  if (how == 4 && digit != bytes.npos) bytes[digit] = static_cast<char>('0' + random() % 10);
  return bytes;
}

// Whether all of it can be read. If not, there must be an error that says what to do; if so, the data must be right.
bool reads(const std::function<Package()>& open) {
  const std::string error = test::error_of([&] {
    const Package package = open();
    for (const TensorEntry& tensor : package.tensors) {
      const Blob bytes = tensor.decode();
      if (tensor.checksum) CHECK(bytes.view() == test::counting(40).data.view());
      if (tensor.codec == Codec::ZstdBlocks) tensor.decode_block(0);
      tensor.array();
    }
    for (const SidecarEntry& sidecar : package.sidecars) sidecar.decode();
  });
  CHECK_MESSAGE(error.find("fault in rlxc") == error.npos, error);
  return error.empty();
}

Graph dense_layer() {
  Graph g;
  g.output("y", matmul(g.input("x", {DType::F32, {2, 8}}), test::random_weight(g, {8, 4})));
  return g;
}

Package compiled(const Graph& graph) {
  const Compilation compilation(graph, find_backend("cpu"));
  return make_package({{&compilation, {test::targets().front().arch}}}, test::device());
}

}  // namespace

TEST_CASE("package: a file that is cut or altered gives an error or a valid read") {
  const test::TemporaryFolder folder;
  Package package = test::sample_package(folder);
  std::mt19937 random(1);
  for (const std::string name : {"/json.rlxp", "/bincode.rlxp", "/a.zip"}) {
    package.toc = name == "/bincode.rlxp" ? TocEncoding::Bincode : TocEncoding::Json;
    write_package(package, folder.path + name);
    const std::string sound(Blob::map_file(folder.path + name).view());
    int refused = 0;
    for (int trial = 0; trial < 400; ++trial) {
      INFO(name, ", trial ", trial);
      // On the heap, where AddressSanitizer sees any read past the end.
      refused += !reads([&] { return read_package(Blob::copy(damage(sound, random))); });
    }
    CHECK(refused > 100);
    CHECK(refused < 400);
  }
}

TEST_CASE("package: a folder with a file that is cut, altered or gone gives an error or a valid read") {
  const test::TemporaryFolder folder;
  const std::string root = folder.path + "/a";
  const Package package = test::written(test::sample_package(folder), root);
  std::mt19937 random(2);
  int refused = 0;
  for (const std::string& member : package.members.paths()) {
    const std::string sound(package.member(member).view()), path = fs::path(root) / member;
    for (int trial = 0; trial < 30; ++trial) {
      INFO(member, ", trial ", trial);
      fs::remove(path);
      if (trial > 0) write_file(path, damage(sound, random));
      refused += !reads([&] { return open_package(root); });
    }
    write_file(path, sound);
  }
  CHECK(refused > 60);
  CHECK(reads([&] { return open_package(root); }));
}

TEST_CASE("package: code that was altered is never loaded, in any container") {
  const test::TemporaryFolder folder;
  const Package package = compiled(dense_layer());
  const std::string id = Model::sidecar_id("cpu", test::targets().front().arch);
  const std::string_view code = package.sidecars.at(id).stored.view();
  std::mt19937 random(3);
  for (const char* name : {"/a.rlxp", "/a.zip"}) {
    write_package(package, folder.path + name);
    const Blob file = Blob::copy(Blob::map_file(folder.path + name).view());
    const Blob stored = file.slice(file.view().find(code), code.size());
    for (int trial = 0; trial < 50; ++trial) {
      std::byte& byte = stored.data()[random() % code.size()];
      const std::byte sound = std::exchange(byte, byte ^ static_cast<std::byte>(1 + random() % 255));
      CHECK_FAILS_WITH(Model::from_package(read_package(file), test::device()), "its checksum");
      byte = sound;
    }
    CHECK(Model::from_package(read_package(file), test::device()).executable().arch == test::targets().front().arch);
  }
}

TEST_CASE("package: code is loaded from its bytes, so the file may lie where nothing can be executed") {
  const test::TemporaryFolder folder;
  const std::string path = folder.path + "/unexecutable.rlxp";
  const Package package = test::written(compiled(dense_layer()), path);
  const Model model = Model::from_package(package, test::device());
  std::ifstream maps("/proc/self/maps");
  std::vector<std::string> permissions;
  for (std::string line; std::getline(maps, line);) {
    if (line.ends_with("/unexecutable.rlxp")) permissions.push_back(line.substr(line.find(' ') + 1, 3));
  }
  std::ranges::sort(permissions);
  CHECK(join(permissions) == "r--, rw-");  // The second is one private page, which shows if the file is emptied.
}

}  // namespace rlxc
