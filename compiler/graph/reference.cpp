#include "compiler/graph/reference.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <complex>
#include <numbers>
#include <numeric>

#include "compiler/graph/pages.h"
#include "compiler/graph/quantized.h"
#include "compiler/graph/winograd.h"

namespace rlxc {
namespace {

Scalar combine(OpKind op, const Evaluation& e, Scalar a, Scalar b) { return info(op).element(e.dtype, a, b); }

Scalar multiply_add(const Evaluation& e, Scalar a, Scalar b, Scalar sum) {
  return combine(OpKind::Add, e, sum, combine(OpKind::Mul, e, a, b));
}

// Where an element lies, with the broadcasting of `at`.
int64_t position_in(const ExactArray& array, const Ints& index) {
  int64_t position = 0;
  for (size_t axis = 0, skipped = index.size() - array.shape.size(); axis < array.shape.size(); ++axis) {
    position = position * array.shape[axis] + (array.shape[axis] == 1 ? 0 : index[skipped + axis]);
  }
  return position;
}

// Adds the products of `count` elements along a row of input 0 and down a column of input 1.
Scalar add_dot(const Evaluation& e, const Ints& in_a, const Ints& in_b, int64_t count, Scalar sum) {
  const int64_t row = position_in(e[0], in_a), column = position_in(e[1], in_b), stride = e[1].shape.back();
  const bool is_paired = e.attributes.is_paired(), has_quads = e.attributes.has_quads();
  for (int64_t i = 0; i < count; ++i) {
    const Scalar a = e[0].elements[row + i], b = e[1].elements[column + i * stride];
    if (is_paired) {
      const auto half = [](Scalar word, int shift) {
        return Scalar{.integer = static_cast<int16_t>(word.integer >> shift)};
      };
      for (const int shift : {0, 16}) sum = multiply_add(e, half(a, shift), half(b, shift), sum);
    } else if (has_quads) {
      for (const int shift : {0, 8, 16, 24}) {
        sum =
            multiply_add(e, Scalar::of(DType::U8, a.integer >> shift), Scalar::of(DType::I8, b.integer >> shift), sum);
      }
    } else {
      sum = is_float(e.dtype) ? Scalar{.real = sum.real + a.real * b.real} : multiply_add(e, a, b, sum);
    }
  }
  return sum;
}

bool inside(const Ints& index, const Ints& shape) {
  return std::ranges::equal(index, shape,
                            [](int64_t position, int64_t extent) { return position >= 0 && position < extent; });
}

// Calls `body` with the number and the image index of each tap of the window at `index` that lies inside the image.
void for_each_tap(const Evaluation& e, const Ints& index, const std::function<void(int64_t, Ints&)>& body) {
  const WindowAttrs& window = e.attributes.window();
  int64_t number = 0;
  for_each_index(window.window, [&](const Ints& tap) {
    Ints source = index;
    source.back() = 0;
    for (size_t axis = 0; axis < tap.size(); ++axis) {
      source[axis + 1] =
          window.starts[axis].offset() + index[axis + 1] * window.steps[axis] + tap[axis] * window.dilations[axis];
    }
    if (inside(source, e[0].shape)) body(number, source);
    ++number;
  });
}

}  // namespace

Evaluation::Evaluation(const Node& node, const Bindings& bindings)
    : attributes(node.attributes), dtype(node.type.dtype), shape(node.type.shape.evaluate(bindings)) {
  attributes.transform_dims([&](const Dim& dim) { return dim.evaluate(bindings); });
}

Scalar ExactArray::at(const Ints& index) const { return elements.at(position_in(*this, index)); }

Scalar convert(Scalar value, DType from, DType to) {
  return is_float(from) || is_float(to) ? Scalar::of(to, value.as_real(from)) : Scalar::of(to, value.integer);
}

void for_each_index(const Ints& shape, const std::function<void(const Ints&)>& body) {
  if (std::ranges::count(shape, 0) > 0) return;
  for (Ints index(shape.size());;) {
    body(index);
    auto axis = std::ssize(shape) - 1;
    for (; axis >= 0 && ++index[axis] == shape[axis]; --axis) index[axis] = 0;
    if (axis < 0) return;
  }
}

Scalar eval_constant(const Evaluation& e, const Ints&) { return e.attrs<ConstantAttrs>().value; }

Scalar eval_extent(const Evaluation& e, const Ints&) {
  return Scalar::of(e.dtype, e.attrs<ExtentAttrs>().value.offset());
}

Scalar eval_iota(const Evaluation&, const Ints& index) { return {.integer = index[0]}; }

Scalar eval_check_indices(const Evaluation& e, const Ints& index) {
  const auto& [limit, counts_from_end] = e.attrs<IndexAttrs>();
  const int64_t x = e[0].at(index).integer, size = limit.offset();
  if (x >= (counts_from_end && is_signed(e.dtype) ? -size : 0) && x < size) return e[0].at(index);
  throw Error("the index {} is out of range for {} entries", x, size).fix("correct the inputs that it comes from");
}

Scalar eval_cast(const Evaluation& e, const Ints& index) { return convert(e[0].at(index), e[0].dtype, e.dtype); }

Scalar eval_bitcast(const Evaluation& e, const Ints& index) {
  std::array<std::byte, 8> bytes{};
  e[0].at(index).store(e[0].dtype, bytes.data());
  return Scalar::load(e.dtype, bytes.data());
}

Scalar eval_select(const Evaluation& e, const Ints& index) { return e[e[0].at(index).integer ? 1 : 2].at(index); }

Scalar eval_reshape(const Evaluation& e, const Ints& index) {
  int64_t position = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) position = position * e.shape[axis] + index[axis];
  return e[0].elements.at(position);
}

Scalar eval_transpose(const Evaluation& e, const Ints& index) {
  Ints source(index.size());
  for (size_t axis = 0; axis < index.size(); ++axis) source[e.attrs<TransposeAttrs>().axes[axis]] = index[axis];
  return e[0].at(source);
}

Scalar eval_broadcast(const Evaluation& e, const Ints& index) { return e[0].at(index); }

Scalar eval_slice(const Evaluation& e, const Ints& index) {
  const auto& slice = e.attrs<SliceAttrs>();
  Ints source = slice.starts.evaluate({});
  for (size_t axis = 0; axis < index.size(); ++axis) source[axis] += index[axis] * slice.steps[axis];
  return e[0].at(source);
}

Scalar eval_pad(const Evaluation& e, const Ints& index) {
  Ints source = e.attrs<PadAttrs>().starts.evaluate({});
  for (size_t axis = 0; axis < index.size(); ++axis) source[axis] += index[axis];
  return inside(source, e[0].shape) ? e[0].at(source) : e[1].at({});
}

Scalar eval_concat(const Evaluation& e, const Ints& index) {
  const int64_t axis = e.attrs<AxisAttrs>().axis;
  Ints source = index;
  size_t part = 0;
  for (; source[axis] >= e[part].shape[axis]; ++part) source[axis] -= e[part].shape[axis];
  return e[part].at(source);
}

Scalar eval_gather(const Evaluation& e, const Ints& index) {
  const int64_t axis = e.attrs<AxisAttrs>().axis;
  const auto first = index.begin() + axis, last = first + std::ssize(e[1].shape);
  const int64_t chosen = e[1].at(Ints(first, last)).integer, extent = e[0].shape[axis];
  Ints source(index.begin(), first);
  source.push_back(std::clamp<int64_t>(chosen < 0 ? chosen + extent : chosen, 0, extent - 1));
  source.insert(source.end(), last, index.end());
  return e[0].at(source);
}

Scalar eval_update(const Evaluation& e, const Ints& index) {
  const UpdateAttrs& attrs = e.attrs<UpdateAttrs>();
  const int64_t axis = attrs.axis, columns = attrs.is_paged ? e[3].shape[1] : 1, rows = columns * e.shape[axis];
  const auto value_for = [&](Ints place) -> std::optional<Scalar> {
    const int64_t position = std::max<int64_t>(e[2].at({place[0]}).integer, 0);
    place[axis] = attrs.wraps ? (place[axis] + rows - position % rows) % rows
                              : place[axis] - std::min(position, rows - e[1].shape[axis]);
    return inside(place, e[1].shape) ? std::optional(e[1].at(place)) : std::nullopt;
  };
  for (int64_t entry = 0; attrs.is_paged && entry < std::ssize(e[3].elements); ++entry) {
    if (page_at(e[3], e.shape[0], entry / columns, entry % columns) != index[0]) continue;
    Ints place = index;
    place[0] = entry / columns;
    place[axis] += entry % columns * e.shape[axis];
    if (const std::optional<Scalar> value = value_for(place)) return *value;
  }
  const std::optional<Scalar> value = attrs.is_paged ? std::nullopt : value_for(index);
  if (!value) return e[0].at(index);
  const bool adds = e.inputs.size() > 3 && e[3].at({}).integer != 0;
  return adds ? combine(OpKind::Add, e, e[0].at(index), *value) : *value;
}

Scalar eval_from_bytes(const Evaluation& e, const Ints& index) {
  std::array<std::byte, 8> bytes{};
  Ints source = index;
  for (int i = 0; i < size_of(e.dtype); ++i) {
    source.back() = index.back() * size_of(e.dtype) + i;
    bytes.at(i) = static_cast<std::byte>(e[0].at(source).integer);
  }
  return Scalar::load(e.dtype, bytes.data());
}

Scalar eval_unpack(const Evaluation& e, const Ints& index) {
  using enum Field;
  const auto& attrs = e.attrs<UnpackAttrs>();
  const int64_t depth = e.shape[0], k = index[0], quad = k % kBlockSize / 4;
  const auto plane = [&](Field field) -> const ExactArray& { return e[static_cast<size_t>(field)]; };
  const auto interleaved = [&](Field field) -> int64_t {
    if (plane(field).shape.empty()) return 0;
    const int64_t bits = plane(field).shape[0] * kBlockSize / depth;
    const int64_t word = plane(field).at({k / kBlockSize * bits + quad % bits, index[1]}).integer;
    return word >> (k % 4 * 8 + quad / bits * bits) & ((1 << bits) - 1);
  };
  // This weight's, of the `count` numbers that a column packs in order.
  const auto packed = [&](Field field, int64_t count) -> int64_t {
    if (plane(field).shape.empty()) return 0;
    const int64_t width = 8 * size_of(plane(field).dtype), bits = plane(field).shape[0] * width / count;
    const int64_t first = k * count / depth * bits;
    return plane(field).at({first / width, index[1]}).integer >> first % width & ((1 << bits) - 1);
  };
  const auto factor = [&](Field field) {
    const ExactArray& values = plane(field);
    if (attrs.has_nibbles && (field == SubScale || field == SubMin) && !values.shape.empty())
      return static_cast<double>(packed(field, 2 * values.shape[0]));
    return values.at({values.shape.empty() ? 0 : k * values.shape[0] / depth, index[1]}).as_real(values.dtype);
  };
  const auto centred = [&]() -> double {
    if (e.inputs.size() > static_cast<size_t>(Codebook)) {
      const int64_t size = size_of(plane(Codebook).dtype);
      const int64_t entry = plane(Codebook).at({packed(Low, depth / size) + 256 * packed(High, depth / size)}).integer;
      return static_cast<double>(((entry >> k % size * 8 & 255) - attrs.zero_point) * (1 - 2 * interleaved(Signs)));
    }
    const int64_t code = interleaved(Low) + (interleaved(High) << attrs.low_bits);
    if (attrs.is_fp8) return fp8_value(static_cast<uint8_t>(code));
    return static_cast<double>((attrs.levels.empty() ? code : attrs.levels[code]) - attrs.zero_point);
  };
  const double scale = attrs.has_exponents ? std::exp2(factor(Scale) - 128) : factor(Scale);
  return {.real =
              scale * (factor(SubScale) * attrs.sub_step + attrs.sub_start) * centred() + factor(Min) * factor(SubMin)};
}

Scalar eval_quantize(const Evaluation& e, const Ints& index) {
  double extreme = 0;
  Ints source = index;
  for (int64_t i = 0; i < kBlockSize; ++i) {
    source.back() = index.back() / kBlockSize * kBlockSize + i;
    extreme = std::max(extreme, std::abs(e[0].at(source).real));
  }
  return {.real = extreme == 0 ? 0 : std::nearbyint(e[0].at(index).real * 127 / extreme) * extreme / 127};
}

Scalar eval_reduce(const Evaluation& e, const Ints& index) {
  const auto& attrs = e.attrs<ReduceAttrs>();
  Ints reduced(index.size(), 1);
  for (const int64_t axis : attrs.axes) reduced[axis] = e[0].shape[axis];
  Scalar total = identity_of(attrs.combine, e.dtype);
  for_each_index(reduced, [&](Ints source) {
    std::ranges::transform(source, index, source.begin(), std::plus());
    total = combine(attrs.combine, e, total, e[0].at(source));
  });
  return total;
}

Scalar eval_scan(const Evaluation& e, const Ints& index) {
  const auto [axis, op] = e.attrs<ScanAttrs>();
  Scalar total = identity_of(op, e.dtype);
  for (Ints source = index; source[axis] >= 0; --source[axis]) total = combine(op, e, total, e[0].at(source));
  return total;
}

Scalar eval_scatter(const Evaluation& e, const Ints& index) {
  const OpKind op = e.attributes.combine();
  Scalar value = e[0].at(index);
  for (Ints update = {index[0], 0, index[2]}; update[1] < e[2].shape[1]; ++update[1]) {
    if (e[1].at(update).integer != index[1]) continue;
    value = op == OpKind::Update ? e[2].at(update) : combine(op, e, value, e[2].at(update));
  }
  return value;
}

Scalar eval_sort(const Evaluation& e, const Ints& index) {
  const auto is_smaller = [&](int64_t first, int64_t second) {
    Ints left = index, right = index;
    left.back() = first;
    right.back() = second;
    const Scalar a = e[0].at(left), b = e[0].at(right);
    return std::isnan(b.real) ? !std::isnan(a.real) : info(OpKind::Less).element(e[0].dtype, a, b).integer != 0;
  };
  Ints order(e[0].shape.back());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, [&](int64_t a, int64_t b) {
    return e.attrs<SortAttrs>().is_ascending ? is_smaller(a, b) : is_smaller(b, a);
  });
  return {.integer = order[index.back()]};
}

Scalar eval_suppress(const Evaluation& e, const Ints& index) {
  // The area that two boxes share, which for one and itself is its own.
  const auto shared = [&](int64_t a, int64_t b) {
    const auto at = [&](int64_t box, int64_t coordinate) { return e[0].at({index[0], box, coordinate}).real; };
    const auto side = [&](int64_t axis) {
      return std::max(std::min(at(a, axis + 2), at(b, axis + 2)) - std::max(at(a, axis), at(b, axis)), 0.0);
    };
    return side(0) * side(1);
  };
  Ints taken;
  for (int64_t turn = 0; turn < e[1].shape[2] && std::ssize(taken) <= index[2]; ++turn) {
    const int64_t box = e[1].at({index[0], index[1], turn}).integer;
    const auto covers = [&](int64_t other) {
      return shared(box, other) / (shared(box, box) + shared(other, other) - shared(box, other)) > e[2].at({}).real;
    };
    if (box >= 0 && box < e[0].shape[1] && std::ranges::none_of(taken, covers)) taken.push_back(box);
  }
  return {.integer = index[2] < std::ssize(taken) ? taken.back() : -1};
}

Scalar eval_fourier(const Evaluation& e, const Ints& index) {
  const int64_t length = e[0].shape.back();
  Ints start = index;
  start.back() = start[start.size() - 2] = 0;
  const Scalar* row = &e[0].elements[position_in(e[0], start)];
  std::complex<double> sum;
  for (int64_t i = 0; i < length; ++i) {
    const double turns = static_cast<double>(i * index.back() % length) / static_cast<double>(length);
    sum += std::complex(row[i].real, row[length + i].real) * std::polar(1.0, -2 * std::numbers::pi * turns);
  }
  return {.real = index[index.size() - 2] == 0 ? sum.real() : sum.imag()};
}

Scalar eval_matmul(const Evaluation& e, const Ints& index) {
  Ints in_a = index, in_b = index;
  in_a.back() = in_b[index.size() - 2] = 0;
  if (const int64_t experts = e.attrs<MatMulAttrs>().experts; experts > 0) {
    const int64_t choice = e[kChoices].at(Ints(index.begin(), index.end() - 1)).integer;
    in_b.back() += std::clamp<int64_t>(choice, 0, experts - 1) * e.shape.back();
  }
  return add_dot(e, in_a, in_b, e[0].shape.back(), {});
}

Scalar eval_conv(const Evaluation& e, const Ints& index) {
  const int64_t inputs = e[0].shape.back() / e[1].shape[0], outputs = e[1].shape[2];
  const int64_t group = index.back() / outputs;
  Scalar sum;
  for_each_tap(e, index, [&](int64_t tap, Ints& source) {
    source.back() = group * inputs;
    sum = add_dot(e, source, {group, tap * inputs, index.back() % outputs}, inputs, sum);
  });
  return sum;
}

// A depthwise convolution is a pool with a weight for each tap.
Scalar eval_pool(const Evaluation& e, const Ints& index) {
  Scalar total = identity_of(e.attributes.combine(), e.dtype);
  Ints pixel = index, weight = {0, index.back()};
  if (e.inputs.size() == 2 && e[1].shape.size() == 4) {
    pixel[0] = index[0] / e[1].shape[1];
    weight.insert(weight.begin(), {pixel[0] % e[1].shape[0], index[0] % e[1].shape[1]});
  }
  for_each_tap(e, pixel, [&](int64_t tap, Ints& source) {
    source.back() = index.back();
    weight[weight.size() - 2] = tap;
    const Scalar value = e[0].at(source);
    total = e.inputs.size() == 2 ? multiply_add(e, value, e[1].at(weight), total)
                                 : combine(e.attributes.combine(), e, total, value);
  });
  return total;
}

Scalar eval_to_tiles(const Evaluation& e, const Ints& index) {
  const int64_t size = e.attrs<TileAttrs>().size;
  const Ints starts = e.attrs<TileAttrs>().starts.evaluate({});
  const Winograd::Matrix matrix = Winograd(size).input;
  double sum = 0;
  for_each_index({size + 2, size + 2}, [&](const Ints& at) {
    const Ints pixel = {index[0], starts[0] + index[1] * size + at[0], starts[1] + index[2] * size + at[1], index[5]};
    if (inside(pixel, e[0].shape)) sum += matrix[index[3]][at[0]] * matrix[index[4]][at[1]] * e[0].at(pixel).real;
  });
  return {.real = sum};
}

Scalar eval_from_tiles(const Evaluation& e, const Ints& index) {
  const int64_t size = e.attrs<TileAttrs>().size;
  const Winograd::Matrix matrix = Winograd(size).output;
  double sum = 0;
  for_each_index({size + 2, size + 2}, [&](const Ints& at) {
    const double element = e[0].at({index[0], index[1] / size, index[2] / size, at[0], at[1], index[3]}).real;
    sum += matrix[index[1] % size][at[0]] * matrix[index[2] % size][at[1]] * element;
  });
  if (std::isfinite(sum) || e.inputs.size() == 1) return {.real = sum};
  const Ints starts = e.attrs<TileAttrs>().starts.evaluate({});
  sum = 0;
  for_each_index({e[1].shape[3], 3, 3}, [&](const Ints& at) {
    const Ints pixel = {index[0], starts[0] + index[1] + at[1], starts[1] + index[2] + at[2], at[0]};
    if (inside(pixel, e[1].shape)) sum += e[1].at(pixel).real * e[2].at({index[3], at[0], at[1] * 3 + at[2]}).real;
  });
  return {.real = sum};
}

}  // namespace rlxc
