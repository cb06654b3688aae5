// Fourier transforms, and the windows and filter bank that go with them.

#include <bit>
#include <cmath>
#include <numbers>

#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

// Up to these lengths a product with a matrix is the quickest. Other lengths cost a fast transform far more than powers
// of two do.
constexpr int64_t kLongestDirectPower = 32, kLongestDirectTransform = 256;
constexpr int64_t kLongestWholeTransform = 1 << 16;  // One thread, or one workgroup, makes it alone.
constexpr double kLargestFactor = 1 << 16;  // It keeps the search short for a length that no memory could hold.
constexpr int64_t kMostMelWeights = 1 << 26;

struct Complex {
  Tensor real, imaginary;  // The second is empty if it is 0.

  Complex map(const std::function<Tensor(Tensor)>& function) const {
    return {function(real), imaginary ? function(imaginary) : Tensor()};
  }
};

Complex multiply(const Complex& a, const Complex& b, Tensor (*times)(Tensor, Tensor)) {
  if (!a.imaginary) return {times(a.real, b.real), times(a.real, b.imaginary)};
  return {times(a.real, b.real) - times(a.imaginary, b.imaginary),
          times(a.real, b.imaginary) + times(a.imaginary, b.real)};
}

// exp(sign 2 pi i row column / period). Whole turns are dropped in integers, and the zeros are exact.
Complex roots_of_unity(Tensor model, const Shape& matrix, const Dim& period, int sign) {
  const Tensor turn = iota(*model.graph, matrix, 0) * iota(*model.graph, matrix, 1) % period;
  const Tensor nearest = select(turn * 2 < number(turn, period), turn, turn + (0 - period));
  const Tensor angle = cast(nearest, model.dtype()) / period * (2 * std::numbers::pi * sign);
  return {or_zero(~equal(magnitude(nearest) * 4, number(turn, period)), make(OpKind::Cos, {angle})),
          or_zero(~equal(turn * 2, number(turn, period)), make(OpKind::Sin, {angle}))};
}

Complex fast_transform(const Complex& x, const Dim& bins, int sign) {
  const int axis = x.real.rank() - 1, real = sign < 0 ? 0 : 1;  // With its parts swapped, it turns the other way.
  std::vector<Tensor> parts(2, x.imaginary ? x.imaginary : broadcast(like(x.real, 0), x.real.shape()));
  parts[real] = x.real;
  const Tensor y = fourier(stack(parts, axis), bins);
  return {entry(y, axis, real), entry(y, axis, 1 - real)};
}

// The first `bins` frequencies of each row. A very long transform is Cooley and Tukey's two rounds of shorter ones.
Complex spectrum(const Complex& x, const Dim& bins, int sign) {
  const Shape shape = x.real.shape(), front = shape.drop_back(1);
  if (!shape[-1].is_constant()) return fast_transform(x, bins, sign);
  const int64_t length = shape[-1].offset();
  if (length <= (std::has_single_bit<uint64_t>(length) ? kLongestDirectPower : kLongestDirectTransform)) {
    return multiply(x, roots_of_unity(x.real, {length, bins}, length, sign), matmul);
  }
  auto factor =
      static_cast<int64_t>(length > kLongestWholeTransform ? std::fmin(std::sqrt(length), kLargestFactor) : 1);
  while (length % factor != 0) --factor;
  if (factor == 1) return fast_transform(x, bins, sign);
  const int64_t rest = length / factor;
  const Complex columns = x.map([&](Tensor part) { return swap_last(reshape(part, front.append({factor, rest}))); });
  const Complex rotated =
      multiply(spectrum(columns, factor, sign), roots_of_unity(x.real, {rest, factor}, length, sign),
               [](Tensor a, Tensor b) { return a * b; });
  return spectrum(rotated.map(swap_last), rest, sign).map([&](Tensor part) {
    return slice(reshape(swap_last(part), shape), front.rank(), 0, bins);
  });
}

Complex read_signal(Call& c) {
  const int last = c[0].rank() - 1;
  c.need(last >= 1 && (c[0].shape()[last] == 1 || c[0].shape()[last] == 2), "a last axis of 1 or 2 parts");
  return {entry(widen(c[0]), last, 0), c[0].shape()[last] == 2 ? entry(widen(c[0]), last, 1) : Tensor()};
}

Tensor write_signal(Call& c, const Complex& y) {
  return cast(stack(y.imaginary ? std::vector{y.real, y.imaginary} : std::vector{y.real}, y.real.rank()), c[0].dtype());
}

Results discrete_fourier(Call& c) {
  const Complex signal = read_signal(c);
  const int last = signal.real.rank() - 1;
  const int64_t axis = c.axis(c.opset < 20 ? c.integer("axis", 1) : c.has(2) ? c.fixed(2) : -2, c[0].rank());
  c.need(axis <= last, "an axis other than the last");
  const bool is_inverse = c.integer("inverse", 0) != 0, is_one_sided = c.integer("onesided", 0) != 0;
  const Dim given = c[0].shape()[axis];
  const Dim length = c.has(1) ? c.dim(1) : is_inverse && is_one_sided ? given * 2 - 2 : given;
  Complex x =
      signal.map([&](Tensor part) { return with_rank(pad_axis(move_axis(part, axis, last), last, 0, length), 2); });
  if (is_inverse && is_one_sided) {
    // Each frequency between 0 and the highest also stands for its mirror image.
    const Tensor twice = iota(c.graph, {length}, 0) * 2, limit = number(twice, length);
    const Tensor copies = cast(~(limit < twice), DType::I32) + cast((twice > 0) & (twice < limit), DType::I32);
    x = x.map([&](Tensor part) { return or_zero(copies > 0, part * cast(copies, part.dtype())); });
  }
  const Dim bins = is_one_sided && !is_inverse ? length / 2 + 1 : length;
  Complex y = spectrum(x, bins, is_inverse ? 1 : -1).map([&](Tensor part) {
    if (last == 0) part = reshape(part, {bins});
    return move_axis(is_inverse ? part / length : part, last, axis);
  });
  if (is_inverse && is_one_sided) y.imaginary = {};
  return write_signal(c, y);
}

Results short_time_fourier(Call& c) {
  c.need(c[0].rank() == 2 || c[0].rank() == 3, "a batch of signals");
  const Complex signal = c[0].rank() == 2 ? Complex{widen(c[0]), {}} : read_signal(c);
  const Dim samples = c[0].shape()[1], step = c.dim(1);
  const Dim length = c.has(3) ? c.dim(3) : c.has(2) ? c[2].shape().elements() : samples;
  c.need(proves_below(0, step), "a positive frame_step");
  const Shape frames = {(samples - length) / step + 1, length};
  const Tensor positions = iota(c.graph, frames, 0) * step + iota(c.graph, frames, 1);
  const Complex x = signal.map(
      [&](Tensor part) { return c.has(2) ? gather(part, positions, 1) * widen(c[2]) : gather(part, positions, 1); });
  return write_signal(c, spectrum(x, c.integer("onesided", 1) ? length / 2 + 1 : length, -1));
}

// level - first cos(2 pi t) + second cos(4 pi t), written in sin(pi t)^2 so that nothing cancels at the ends.
Tensor cosine_window(Call& c, double level, double first, double second) {
  const Dim size = c.dim(0), period = c.integer("periodic", 1) ? size : size - 1;
  const Tensor sine = make(OpKind::Sin, {cast(iota(c.graph, {size}, 0), DType::F32) / period * std::numbers::pi});
  const Tensor square = sine * sine, y = square * (square * (8 * second) + (2 * first - 8 * second));
  return cast(y + (level + second - first), c.dtype("output_datatype", DType::F32));
}

Results mel_weights(Call& c) {
  const int64_t filters = c.fixed(0), length = c.fixed(1), rate = c.fixed(2), bins = length / 2 + 1;
  const std::vector<double> lowest = c.reals(3), highest = c.reals(4);
  c.need(filters > 0 && length > 0 && rate > 0 && filters <= kMostMelWeights / bins && lowest.size() == 1 &&
             highest.size() == 1,
         fmt::format("positive scalars that make at most {} weights", kMostMelWeights));
  const auto mel = [](double hertz) { return std::log10(1 + hertz / 700); };
  const double step = (mel(highest[0]) - mel(lowest[0])) / static_cast<double>(filters + 2);
  const Array edges = Array::zeros(DType::F32, {filters + 2});
  for (int64_t i = 0; i < edges.size(); ++i) {
    const double hertz = 700 * (std::pow(10, mel(lowest[0]) + static_cast<double>(i) * step) - 1);
    edges.set(i, {.real = std::floor(static_cast<double>(length + 1) * hertz / static_cast<double>(rate))});
  }
  const Tensor all = c.graph.weight(c.node.name, {.array = edges, .is_table = true}),
               bin = cast(iota(c.graph, {bins, 1}, 0), DType::F32);
  const Tensor low = slice(all, 0, 0, filters), peak = slice(all, 0, 1, filters), high = slice(all, 0, 2, filters);
  const Tensor slope = select(bin < peak, (bin - low) / (peak - low), (high - bin) / (high - peak));
  return cast(select(equal(bin, peak), like(bin, 1), maximum(slope, like(bin, 0))),
              c.dtype("output_datatype", DType::F32));
}

}  // namespace

Operators signal_operators() {
  return {
      {"BlackmanWindow", [](Call& c) -> Results { return cosine_window(c, 0.42, 0.5, 0.08); }},
      {"DFT", discrete_fourier},
      {"HammingWindow",
       [](Call& c) -> Results {
         const double level = c.opset < 29 ? 25.0 / 46 : 0.54;
         return cosine_window(c, c.real("alpha", level), c.real("beta", 1 - level), 0);
       }},
      {"HannWindow", [](Call& c) -> Results { return cosine_window(c, 0.5, 0.5, 0); }},
      {"MelWeightMatrix", mel_weights},
      {"STFT", short_time_fourier},
  };
}

}  // namespace rlxc::onnx
