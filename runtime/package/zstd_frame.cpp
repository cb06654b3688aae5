#include "runtime/package/zstd_frame.h"

#include "runtime/package/damage.h"

#ifdef RLXC_ZSTD

#include <zstd.h>

namespace rlxc {
namespace {

constexpr int kLevel = 3;

size_t decoded(size_t result) {
  if (ZSTD_isError(result)) throw damaged_package("its zstd data does not decode: {}", ZSTD_getErrorName(result));
  return result;
}

}  // namespace

std::string compress_frame(std::string_view bytes) {
  const Blob room = Blob::allocate(ZSTD_compressBound(bytes.size()));
  const size_t size = ZSTD_compress(room.data(), room.size(), bytes.data(), bytes.size(), kLevel);
  if (ZSTD_isError(size)) throw Error("cannot compress: {}", ZSTD_getErrorName(size)).fix("free some memory");
  return std::string(room.view().substr(0, size));
}

void decompress_frame(std::string_view frame, const Blob& into) {
  const size_t size = decoded(ZSTD_decompress(into.data(), into.size(), frame.data(), frame.size()));
  if (size != into.size()) throw damaged_package("its zstd data decodes to {} bytes, not {}", size, into.size());
}

uint64_t measure_frame(std::string_view frame, uint64_t limit) {
  const std::unique_ptr<ZSTD_DCtx, size_t (*)(ZSTD_DCtx*)> stream(ZSTD_createDCtx(), ZSTD_freeDCtx);
  const Blob scratch = Blob::allocate(ZSTD_DStreamOutSize());
  ZSTD_inBuffer in{frame.data(), frame.size(), 0};
  for (uint64_t size = 0; size <= limit;) {
    ZSTD_outBuffer out{scratch.data(), scratch.size(), 0};
    const bool has_ended = decoded(ZSTD_decompressStream(stream.get(), &out, &in)) == 0;
    size += out.pos;
    if (in.pos < in.size || size > limit) continue;
    if (has_ended) return size;
    if (out.pos < out.size) throw damaged_package("its zstd data is cut short");
  }
  throw Error("it states no size, and decodes to more than {} bytes", limit).fix("store it uncompressed");
}

}  // namespace rlxc

#else

namespace rlxc {
namespace {

Error no_zstd() {
  return Error("this build has no zstd, which compressed entries need")
      .fix("with a full rlxc, run `rlxc tier PACKAGE -o OUT --hot ''`");
}

}  // namespace

std::string compress_frame(std::string_view) { throw no_zstd(); }
void decompress_frame(std::string_view, const Blob&) { throw no_zstd(); }
uint64_t measure_frame(std::string_view, uint64_t) { throw no_zstd(); }

}  // namespace rlxc

#endif
