#include "runtime/package/bincode.h"
#include "runtime/package/metadata.h"

namespace rlxc {
namespace {

using In = BincodeReader;
using Out = BincodeWriter;

void read_storage(In& in, Entry& entry) {
  entry.tier = static_cast<Tier>(in.variant(kTierNames.size()));
  entry.codec = static_cast<Codec>(in.variant(kCodecNames.size()));
}

void write_storage(Out& out, const Entry& entry) {
  out.u32(static_cast<uint32_t>(entry.tier));
  out.u32(static_cast<uint32_t>(entry.codec));
}

void read_place(In& in, Entry& entry) {
  entry.offset = in.u64();
  entry.length = in.u64();
  entry.raw_length = in.optional(&In::u64);
  read_storage(in, entry);
}

void write_place(Out& out, const Entry& entry) {
  out.u64(entry.offset);
  out.u64(entry.length);
  out.optional(entry.codec == Codec::None ? std::nullopt : entry.raw_length, &Out::u64);
  write_storage(out, entry);
}

StoredTensor read_tensor(In& in) {
  StoredTensor tensor;
  tensor.name = in.string();
  tensor.name_index = in.optional(&In::u32);
  tensor.shape = in.list(&In::number<int64_t>);
  tensor.scheme = in.string();
  tensor.layout = in.string();
  read_place(in, tensor);
  tensor.rank = in.optional(&In::u32);
  tensor.checksum = in.optional(&In::string);
  return tensor;
}

void write_tensor(Out& out, const StoredTensor& tensor) {
  out.string(tensor.name);
  out.optional(tensor.name_index, &Out::u32);
  out.list(tensor.shape, &Out::u64);
  out.string(tensor.scheme);
  out.string(tensor.layout);
  write_place(out, tensor);
  out.optional(tensor.rank, &Out::u32);
  out.optional(tensor.checksum, &Out::string);
}

SidecarEntry read_sidecar(In& in) {
  SidecarEntry sidecar;
  sidecar.name = in.string();
  sidecar.media_type = in.optional(&In::string);
  read_place(in, sidecar);
  sidecar.checksum = in.optional(&In::string);
  return sidecar;
}

void write_sidecar(Out& out, const SidecarEntry& sidecar) {
  out.string(sidecar.name);
  out.optional(sidecar.media_type, &Out::string);
  write_place(out, sidecar);
  out.optional(sidecar.checksum, &Out::string);
}

}  // namespace

Toc parse_bincode_toc(std::string_view bytes) {
  In in(bytes);
  Toc toc{parse_manifest(in.bytes())};
  toc.graph.offset = in.u64();
  toc.graph.length = in.u64();
  read_storage(in, toc.graph);
  toc.tensors = in.list(read_tensor);
  toc.sidecars = in.list(read_sidecar);
  const std::optional<uint64_t> offset = in.optional(&In::u64), length = in.optional(&In::u64);
  Entry placement{.offset = offset.value_or(0), .length = length.value_or(0)};
  read_storage(in, placement);
  if (offset && length) toc.placement = placement;
  toc.warm_block_size = in.optional(&In::u32);
  toc.strings = in.list(&In::string);
  return toc;
}

std::string bincode_toc(const Toc& toc, size_t padding) {
  Out out;
  out.string(manifest_json(toc.manifest, Container::Flat).append(padding, ' '));
  out.u64(toc.graph.offset);
  out.u64(toc.graph.length);
  write_storage(out, toc.graph);
  out.list(toc.tensors, write_tensor);
  out.list(toc.sidecars, write_sidecar);
  out.optional(toc.placement, [](Out& to, const Entry& placement) { to.u64(placement.offset); });
  out.optional(toc.placement, [](Out& to, const Entry& placement) { to.u64(placement.length); });
  write_storage(out, toc.placement.value_or(Entry{}));
  out.optional(toc.warm_block_size, &Out::u32);
  out.list(toc.strings, &Out::string);
  return std::move(out).bytes();
}

}  // namespace rlxc
