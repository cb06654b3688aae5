#include "runtime/package/zip_archive.h"

#include "runtime/base/mapped_file.h"
#include "runtime/base/output_file.h"
#include "runtime/package/damage.h"

#ifdef RLXC_LIBZIP

#include <zip.h>

namespace rlxc {
namespace {

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;
using Source = std::unique_ptr<zip_source_t, void (*)(zip_source_t*)>;

constexpr uint64_t kLocalHeaderSize = 30, kFieldHeaderSize = 4, kZip64FieldSize = 20;
constexpr uint16_t kAlignmentField = 0xD935;              // As zipalign writes it: the alignment, then padding.
constexpr uint16_t kDate = 1 << 5 | 1, kTime = 12 << 11;  // Noon on 1 January 1980, so that output is reproducible.

// libzip does not say where a member's bytes are, but reading one leaves the archive's source just past it.
uint64_t data_offset(zip_t* archive, zip_source_t* source, const zip_stat_t& member) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, member.index, 0), zip_fclose);
  char first = 0;
  if (!file || zip_fread(file.get(), &first, 1) != 1) throw damaged_package("its bytes cannot be found");
  return zip_source_tell(source) - 1;
}

Blob member_bytes(zip_t* archive, zip_source_t* source, const zip_stat_t& member, const Blob& file) try {
  if (member.comp_method != ZIP_CM_STORE || member.encryption_method != ZIP_EM_NONE) {
    throw Error("it is compressed or encrypted").fix("unzip the package and use the folder, or zip it with `zip -0`");
  }
  if (member.size != member.comp_size) throw damaged_package("its two sizes differ");
  return member.size == 0 ? Blob() : file.slice(data_offset(archive, source, member), member.size);
} catch (const Error& error) {
  throw error.within("member '{}'", member.name);
}

// Returns whether it succeeded, and moves `position` to where the member will end.
bool add_member(zip_t* archive, const NewMember& member, uint16_t alignment, uint64_t& position) {
  std::vector<zip_buffer_fragment_t> fragments;
  uint64_t size = 0;
  for (const Blob& piece : member.pieces) {
    if (piece.size() > 0) fragments.push_back({reinterpret_cast<zip_uint8_t*>(piece.data()), piece.size()});
    size += piece.size();
  }
  const zip_buffer_fragment_t none{};
  zip_source_t* source = zip_source_buffer_fragment(archive, size > 0 ? fragments.data() : &none, fragments.size(), 0);
  const zip_int64_t index = source ? zip_file_add(archive, member.path.c_str(), source, ZIP_FL_ENC_GUESS) : -1;
  if (index < 0) {
    zip_source_free(source);
    return false;
  }
  std::vector<zip_uint8_t> field = {static_cast<zip_uint8_t>(alignment), static_cast<zip_uint8_t>(alignment >> 8)};
  position += kLocalHeaderSize + member.path.size() + (size >= ZIP_UINT32_MAX ? kZip64FieldSize : 0) + kFieldHeaderSize;
  field.resize(field.size() + -(position + field.size()) % alignment);
  position += field.size() + size;
  return zip_set_file_compression(archive, index, ZIP_CM_STORE, 0) == 0 &&
         zip_file_set_dostime(archive, index, kTime, kDate, 0) == 0 &&
         zip_file_extra_field_set(archive, index, kAlignmentField, ZIP_EXTRA_FIELD_NEW, field.data(), field.size(),
                                  ZIP_FL_LOCAL) == 0;
}

// To libzip, an empty archive that can be written.
struct Sink {
  OutputFile file;
  std::exception_ptr failure = {};  // None may pass through libzip.

  static zip_int64_t serve(void* self, void* data, zip_uint64_t size, zip_source_cmd_t command) try {
    OutputFile& file = static_cast<Sink*>(self)->file;
    const auto* move = static_cast<zip_source_args_seek_t*>(data);
    if (command == ZIP_SOURCE_SUPPORTS) return ZIP_SOURCE_SUPPORTS_WRITABLE;
    if (command == ZIP_SOURCE_TELL_WRITE) return file.seek(0, SEEK_CUR);
    if (command == ZIP_SOURCE_SEEK_WRITE) file.seek(move->offset, move->whence);
    if (command != ZIP_SOURCE_WRITE) return command == ZIP_SOURCE_ERROR ? -1 : 0;
    file.write({static_cast<const char*>(data), size});
    return static_cast<zip_int64_t>(size);
  } catch (...) {
    static_cast<Sink*>(self)->failure = std::current_exception();
    return -1;
  }
};

}  // namespace

Blobs read_zip(const Blob& file) {
  const Source source(zip_source_buffer_create(file.data(), file.size(), 0, nullptr), zip_source_free);
  const Archive archive(zip_open_from_source(source.get(), ZIP_RDONLY, nullptr), zip_discard);
  if (!archive) throw damaged_package("it is not a whole ZIP archive");
  zip_source_keep(source.get());  // The archive has taken one reference.
  Blobs members;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t member{};
    if (zip_stat_index(archive.get(), index, ZIP_FL_ENC_RAW, &member) != 0 || !is_safe_member_path(member.name)) {
      throw damaged_package("the path of member {} does not stay inside the package", index);
    }
    if (!members.emplace(member.name, member_bytes(archive.get(), source.get(), member, file)).second) {
      throw damaged_package("member '{}' is listed twice", member.name);
    }
  }
  return members;
}

void write_zip(const std::vector<NewMember>& members, uint16_t alignment, const std::string& path) {
  FileWatch sources;
  for (const NewMember& member : members) {
    for (const Blob& piece : member.pieces) sources.add(piece);
  }
  Sink sink{OutputFile(path)};
  const Source source(zip_source_function_create(Sink::serve, &sink, nullptr), zip_source_free);
  Archive archive(zip_open_from_source(source.get(), ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  const auto check = [&](bool succeeded) {
    if (sink.failure) std::rethrow_exception(sink.failure);
    if (succeeded) return;
    throw Error("cannot write '{}'{}", path, archive ? fmt::format(": {}", zip_strerror(archive.get())) : "")
        .fix("name a file in a folder that exists, is writable and has room");
  };
  check(archive != nullptr);
  zip_source_keep(source.get());  // The archive has taken one reference.
  for (uint64_t position = 0; const NewMember& member : members) {
    check(add_member(archive.get(), member, alignment, position));
  }
  sources.during([&] {
    if (zip_close(archive.get()) == 0) std::ignore = archive.release();
    check(archive == nullptr);
  });
  sink.file.commit();
}

}  // namespace rlxc

#else

namespace rlxc {
namespace {

Error no_libzip() {
  return Error("this build has no libzip, which ZIP packages need")
      .fix("with a full rlxc, run `rlxc convert PACKAGE -o OUT.rlxp`");
}

}  // namespace

Blobs read_zip(const Blob&) { throw no_libzip(); }
void write_zip(const std::vector<NewMember>&, uint16_t, const std::string&) { throw no_libzip(); }

}  // namespace rlxc

#endif
