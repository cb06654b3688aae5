#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <filesystem>

#include "runtime/base/output_file.h"
#include "runtime/package/blocks.h"
#include "runtime/package/constants.h"
#include "runtime/package/metadata.h"
#include "runtime/package/zstd_frame.h"
#include "tests/runtime/package/sample.h"

namespace rlxc {
namespace {

namespace fs = std::filesystem;

std::string names(const std::vector<const TensorEntry*>& tensors) {
  return join(tensors, " ", [](const TensorEntry* tensor) { return tensor->name; });
}

std::string names(const ConstantBytes& constants) {
  return join(constants.filled(), " ", [](const auto& constant) { return constant.first; });
}

// A directory package with one u8 tensor, whose shard is a hole.
std::string sparse_package(const std::string& path, int64_t size) {
  fs::create_directory(path);
  write_file(path + "/rlx.json", manifest_json({{}, "graph", "index"}, Container::Directory));
  write_file(path + "/index",
             index_json({{{{.name = "w", .member = "shard", .length = uint64_t(size)}, {size}, "u8"}}}));
  write_file(path + "/shard", "");
  fs::resize_file(path + "/shard", size);
  return path;
}

// The same, flat.
std::string sparse_flat_package(const std::string& path, int64_t size) {
  std::string toc = json_toc({.tensors = {{{{.name = "w", .length = uint64_t(size)}, {size}, "u8"}}}}, 0);
  toc.resize(4096 - kFlatHeaderSize, ' ');
  write_file(path, std::string("RLXPFLAT\2\0\0\0\0\0\0\0\xe8\x0f\0\0\0\0\0\0", kFlatHeaderSize) + toc);
  fs::resize_file(path, 4096 + size);
  return path;
}

size_t resident_bytes(const Blob& mapped) {
  const size_t page = sysconf(_SC_PAGESIZE), skipped = -reinterpret_cast<uintptr_t>(mapped.data()) % page;
  std::vector<unsigned char> pages((mapped.size() - skipped) / page);
  REQUIRE(mincore(mapped.data() + skipped, pages.size() * page, pages.data()) == 0);
  return page * (pages.size() - std::count(pages.begin(), pages.end(), 0));
}

}  // namespace

TEST_CASE("package: every container gives views, blocks, floats and members") {
  const test::TemporaryFolder folder;
  const Array expected = test::counting(40);
  for (const char* name : {"/a.rlxp", "/a.zip", "/a"}) {
    INFO(name);
    const Package package = test::written(test::sample_package(folder), folder.path + name);
    const TensorEntry &hot = package.tensors.at("hot"), &warm = package.tensors.at("warm");
    package.prefetch();
    for (const TensorEntry& tensor : package.tensors) {
      tensor.prefetch();
      CHECK(names(package.tensors_in(tensor.tier)) == to_string(tensor.tier));
      CHECK(tensor.copy().view() == expected.data.view());
      CHECK(tensor.copy().data() != tensor.stored.data());
      CHECK(tensor.floats().at(39) == 39);
    }
    CHECK(package.graph_bytes().view() == "graph");
    CHECK(package.arrays().at("hot").data.data() == hot.view().data());
    CHECK(reinterpret_cast<uintptr_t>(hot.view().data()) % 256 == 0);
    CHECK_FAILS_WITH(warm.view(), "cannot be used in place");
    CHECK(warm.decode_block(1).view() == expected.data.view().substr(64, 64));
    CHECK(warm.decode_block(2).view() == expected.data.view().substr(128));
    CHECK_FAILS_WITH(warm.decode_block(3), "no block 3");
    CHECK_FAILS_WITH(hot.decode_block(0), "has no blocks");
    if (package.container == Container::Flat) {
      CHECK_FAILS_WITH(package.member("sidecars/notes"), "has no members");
    } else {
      CHECK(package.member("sidecars/notes").view() == "some notes");
      CHECK_FAILS_WITH(package.member("../a.rlxp"), "does not stay inside");
    }
  }
  CHECK_FAILS_WITH(test::written({}, folder.path + "/empty.zip").graph_bytes(), "holds no graph");
}

TEST_CASE("package: constants are filled by mode, or later, and never used unfilled") {
  const test::TemporaryFolder folder;
  const Package package = test::sample_package(folder);
  CHECK(names(ConstantBytes(package, Materialize::None)).empty());
  CHECK(names(ConstantBytes(package, Materialize::All)) == "cold hot warm");
  ConstantBytes constants(package);
  CHECK(names(constants) == "hot");
  CHECK_FAILS_WITH(constants.require("warm", 160), "has not been filled");
  constants.fill("warm");
  CHECK(constants.require("warm", 160).view() == test::counting(40).data.view());
  CHECK_FAILS_WITH(constants.require("warm", 164), "takes 164 bytes");
  CHECK_FAILS_WITH(constants.fill("tepid"), "no tensor 'tepid'");
  CHECK(names(constants) == "hot warm");
  constants.fill_rest();
  CHECK(names(constants) == "cold hot warm");
}

TEST_CASE("package: a rank's tensors follow its folder, or else the placement") {
  const test::TemporaryFolder folder;
  Package package = test::sample_package(folder);
  TensorEntry owned = TensorEntry::of("owned", test::counting(1));
  owned.rank = 2;
  package.tensors.add(owned);
  package.members = Members({{"dist/rank-2/", {}}, {"dist/rank-10/weights/index.json", Blob::copy("{}")}});
  for (const char* name : {"/a.zip", "/a"}) {
    package = test::written(package, folder.path + name);
    CHECK(names(package.tensors_of_rank(0)) == "hot warm cold");
    CHECK(names(package.tensors_of_rank(2)) == "hot warm cold owned");
    CHECK(package.rank_folder(10).value_or("") == "dist/rank-10");
    CHECK(names(package.tensors_placed_on(0)) == "hot cold owned");
    CHECK(names(package.tensors_placed_on(1)) == "hot warm cold owned");
    CHECK(names(package.tensors_placed_on(2)) == "owned");
    package = test::written(package, folder.path + "/a.rlxp");
    CHECK(!package.rank_folder(2));
  }
}

TEST_CASE("package: a tensor binds as exactly its type, and is copied only if it is misaligned") {
  const Blob bytes = Blob::allocate(200);
  const auto tensor = [&](const char* scheme, int64_t elements, int offset, int size) {
    return TensorEntry{Entry::of("t", bytes.slice(offset, size)), {elements}, scheme};
  };
  CHECK(tensor("bf16", 2, 0, 4).array().dtype == DType::BF16);
  CHECK(tensor("gguf_i32", 1, 0, 4).array().dtype == DType::I32);
  CHECK(to_string(tensor("gguf_q4_k", 256, 0, 144).array().type()) == "u8[144]");
  CHECK(tensor("gguf_q4k", 512, 0, 0).expected_length().value() == 288);
  CHECK(tensor("mlx_affine/3/64", 64, 0, 0).expected_length().value() == 24);
  CHECK_FAILS_WITH(tensor("posit8", 4, 0, 4).array(), "unknown scheme");
  CHECK_FAILS_WITH(tensor("f16", 2, 0, 4).floats(), "not f32");
  CHECK(tensor("i8", 4, 1, 4).array().data.data() == bytes.data() + 1);
  CHECK(tensor("f32", 1, 4, 4).array().data.data() == bytes.data() + 4);
  CHECK(reinterpret_cast<uintptr_t>(tensor("f32", 1, 1, 4).array().data.data()) % 4 == 0);
}

TEST_CASE("package: many blocks decode in parallel, and report the one that is damaged") {
  const Blob noise = Blob::allocate(3 << 19);
  for (uint64_t i = 0, state = 1; i < noise.size(); ++i) {
    noise.data()[i] = static_cast<std::byte>((state = state * 6364136223846793005 + 1) >> 56);
  }
  std::string stored = Blocks::encode(noise.view(), 100'000);
  REQUIRE(stored.size() > 1 << 20);
  CHECK(checksum(Blocks(stored).decode().view()) == checksum(noise.view()));
  stored[24] = 'x';
  CHECK_FAILS_WITH(Blocks(stored).decode(), "does not decode");
  CHECK(Blocks(stored).decode(1).view().compare(noise.view().substr(100'000, 100'000)) == 0);
}

TEST_CASE("package: a frame is bounded by its stated size, or else by a limit") {
  const std::string frame = compress_frame(std::string(1 << 20, 'z'));
  Entry entry{.name = "z", .codec = Codec::Zstd, .stored = Blob::copy(frame)};
  CHECK(entry.decode().size() == 1 << 20);
  for (const uint64_t wrong : {uint64_t{10}, uint64_t{(1 << 20) + 1}, ~uint64_t{0}}) {
    entry.raw_length = wrong;
    CHECK_FAILS_WITH(entry.decode(), "damaged");
  }
  CHECK_FAILS_WITH(measure_frame(frame, (1 << 20) - 1), "more than");
  CHECK_FAILS_WITH(measure_frame(frame.substr(0, frame.size() - 1), 1 << 20), "cut short");
}

TEST_CASE("package: opening 4 GiB reads none of it, and processes share what they read") {
  const test::TemporaryFolder folder;
  constexpr int64_t kSize = int64_t{4} << 30, kReadAhead = 64 << 20;
  for (const std::string& path :
       {sparse_package(folder.path + "/big", kSize), sparse_flat_package(folder.path + "/big.rlxp", kSize)}) {
    const Blob mine = open_package(path).tensors.at("w").array().data, middle = mine.slice(kSize / 2, 1 << 20);
    CHECK(resident_bytes(mine) < kReadAhead);
    CHECK(resident_bytes(middle) == 0);

    const pid_t child = fork();
    if (child == 0) _exit(checksum(open_package(path).tensors.at("w").view().slice(kSize / 2, 1 << 20).view()) == 0);
    int status = 1;
    waitpid(child, &status, 0);
    CHECK(status == 0);
    CHECK(resident_bytes(middle) > middle.size() / 2);
  }
}

TEST_CASE("package: one that is mapped survives being written again") {
  const test::TemporaryFolder folder;
  for (const char* name : {"/a.rlxp", "/a.zip", "/a"}) {
    const Package before = test::written(test::sample_package(folder), folder.path + name);
    CHECK(test::written({}, folder.path + name).tensors.size() == 0);
    for (const TensorEntry& tensor : before.tensors) CHECK(tensor.decode().size() == 160);
  }
  CHECK(std::distance(fs::directory_iterator(folder.path), {}) == 3);
}

}  // namespace rlxc
