#include "runtime/base/npy.h"

#include <algorithm>
#include <cstring>

namespace rlxc {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

std::string type_code(DType type) {
  const char kind = is_float(type) ? 'f' : is_signed(type) ? 'i' : type == DType::Bool ? 'b' : 'u';
  return fmt::format("{}{}", kind, size_of(type));
}

DType parse_type_code(std::string_view code) {
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    if (type_code(static_cast<DType>(i)) == code) return static_cast<DType>(i);
  }
  throw Error("NumPy type {} is not a plain number", quote(code)).fix("save a float, integer or bool array");
}

std::string_view after(std::string_view header, std::string_view key) {
  const size_t start = header.find(key);
  if (start == std::string_view::npos) throw Error("the header lacks {}", key).fix("save the array with numpy.save");
  return header.substr(start + key.size());
}

Array to_native(const Array& stored, bool fortran_order, bool big_endian) {
  Array array = Array::zeros(stored.dtype, stored.shape);
  const int size = size_of(array.dtype);
  for (int64_t position = 0; position < array.size(); ++position) {
    int64_t source = 0, rest = position;
    for (size_t axis = array.shape.size(); axis-- > 0; rest /= array.shape[axis]) {
      source = source * array.shape[axis] + rest % array.shape[axis];
    }
    std::byte* element = array.data.data() + position * size;
    std::memcpy(element, stored.data.data() + (fortran_order ? source : position) * size, size);
    if (big_endian) std::reverse(element, element + size);
  }
  return array;
}

}  // namespace

bool is_npy(const Blob& file) { return file.view().starts_with(kMagic); }

Array parse_npy(const Blob& file) {
  if (!is_npy(file)) throw Error("not a .npy file").fix("save the array with numpy.save");
  const DType length_type = file.slice(kMagic.size(), 2).view()[0] == 1 ? DType::U16 : DType::U32;
  const int start = 8 + size_of(length_type);
  const int64_t length = Scalar::load(length_type, file.slice(8, size_of(length_type)).data()).integer;
  const std::string_view header = file.slice(start, length).view();

  Scanner descr(after(header, "'descr':"));
  descr.expect("'");
  const bool big_endian = descr.accept(">");
  if (!big_endian && !descr.accept("<")) descr.expect("|");
  Array array{parse_type_code(descr.name()), {}, {}};

  Scanner shape(after(header, "'shape':"));
  for (shape.expect("("); !shape.accept(")"); shape.accept(",")) {
    array.shape.push_back(shape.integer());
    if (array.shape.back() < 0) throw shape.error("extents of 0 or more");
    if (array.shape.size() > kMaxRank) throw shape.error(fmt::format("at most {} axes", kMaxRank));
    shape.accept("L");  // As Python 2 wrote a long integer.
  }
  array.data = file.slice(start + length, array.type().bytes().offset());
  const bool fortran_order = Scanner(after(header, "'fortran_order':")).accept("True");
  return fortran_order || big_endian ? to_native(array, fortran_order, big_endian) : array;
}

std::string npy_bytes(const Array& array) {
  if (array.dtype == DType::BF16) {  // NumPy has no such type, and widening is exact.
    const Array wide = Array::zeros(DType::F32, array.shape);
    for (int64_t i = 0; i < array.size(); ++i) wide.set(i, array.get(i));
    return npy_bytes(wide);
  }
  std::string header = fmt::format("{{'descr': '<{}', 'fortran_order': False, 'shape': ({}{})}}",
                                   type_code(array.dtype), join(array.shape), array.shape.size() == 1 ? "," : "");
  header.append(63 - (header.size() + 10) % 64, ' ').push_back('\n');
  const std::string prefix = {1, 0, static_cast<char>(header.size()), static_cast<char>(header.size() >> 8)};
  return (std::string(kMagic) + prefix + header).append(array.data.view());
}

}  // namespace rlxc
