// Resize works on one axis at a time. Positions are fractions of integers, so that a tie is exactly a tie.

#include <algorithm>
#include <cmath>

#include "compiler/frontend/onnx/interpolation.h"
#include "compiler/frontend/onnx/operator.h"

namespace rlxc::onnx {
namespace {

constexpr double kMostScale = 1 << 20;

struct Fraction {
  Dim above, below;
};

// The simplest fraction that rounds to this f32, which is what its author meant: 0.7 of 10 pixels is 7, not 6.
Fraction simplest_fraction(double scale) {
  int64_t above = 1, below = 0, earlier_above = 0, earlier_below = 1;
  for (double rest = scale;; rest = 1 / (rest - std::floor(rest))) {
    const auto whole = static_cast<int64_t>(rest);
    earlier_above = std::exchange(above, whole * above + earlier_above);
    earlier_below = std::exchange(below, whole * below + earlier_below);
    if (static_cast<float>(static_cast<double>(above) / static_cast<double>(below)) == static_cast<float>(scale)) {
      return {above, below};
    }
  }
}

struct Stretch {
  int64_t axis;
  Dim from, to;
  Fraction scale;
  Tensor crop_start = {}, crop_end = {};
};

// Where each result lies in the input: whole + rest / unit.
struct Positions {
  Tensor whole, rest, unit;
};

class Resizer {
 public:
  explicit Resizer(Call& c)
      : c_(c),
        is_legacy_(c.opset < 11 || c.node.op == "Upsample"),
        mode_(c.choice("mode", {"nearest", "linear", "bilinear", "cubic"})),
        rounding_(c.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"})),
        mapping_(is_legacy_ ? "asymmetric"
                            : c.choice("coordinate_transformation_mode",
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"})),
        antialiases_(c.integer("antialias", 0) != 0),
        excludes_outside_(c.integer("exclude_outside", 0) != 0),
        sharpness_(c.real("cubic_coeff_a", -0.75)),
        fill_(c.real("extrapolation_value", 0)) {}

  Tensor run() {
    std::vector<Stretch> stretches = read_stretches();
    std::erase_if(stretches, [&](const Stretch& s) {
      return s.scale.above == s.scale.below && !s.crop_start && mapping_ != "tf_half_pixel_for_nn";
    });
    // Along the last axis each element is gathered by itself, so that goes where the image is smallest.
    std::ranges::sort(stretches, {}, [](const Stretch& s) {
      return proves_below(s.scale.below, s.scale.above) ? 2 * kMaxRank - s.axis : s.axis;
    });
    Tensor x = mode_ == "nearest" ? c_[0] : as_real(c_[0]);
    Tensor is_outside = constant(c_.graph, DType::Bool, {});
    for (const Stretch& s : stretches) {
      const Positions at = s.crop_start ? cropped_positions(s) : positions(s);
      x = mode_ == "nearest" ? gather(x, nearest(s, at), s.axis) : blend(x, s, at);
      if (s.crop_start) is_outside = is_outside | along(~lies_inside(s, at), s.axis, x.rank());
    }
    x = select(is_outside, like(x, fill_), x);
    if (is_float(x.dtype()) && !is_float(c_[0].dtype())) x = rounded(x);
    return cast(x, c_[0].dtype());
  }

 private:
  std::vector<Stretch> read_stretches() {
    const Shape& shape = c_[0].shape();
    const Ints axes = c_.axes(SIZE_MAX, shape.rank()).value_or(count_up(0, shape.rank()));
    const auto count = std::ssize(axes);
    const bool has_sizes = c_.has(3) && c_[3].shape().elements() != 0;
    const Attribute* listed = c_.attribute("scales");
    const std::vector<double> scales = has_sizes ? std::vector<double>()
                                       : listed  ? listed->reals
                                                 : c_.reals(is_legacy_ ? 1 : 2);
    const Shape sizes = has_sizes ? c_.dims(3) : Shape();
    const auto is_sane = [](double scale) { return scale >= 1 / kMostScale && scale <= kMostScale; };
    c_.need(sizes.rank() + std::ssize(scales) == count && std::ranges::all_of(scales, is_sane),
            "a size, or a scale from 2^-20 to 2^20, for each axis");
    std::vector<Stretch> stretches;
    for (int64_t i = 0; i < count; ++i) {
      const Dim& from = shape[axes[i]];
      const Fraction scale = has_sizes ? Fraction{sizes[i], from} : simplest_fraction(scales[i]);
      Stretch& s = stretches.emplace_back(
          Stretch{axes[i], from, has_sizes ? sizes[i] : from * scale.above / scale.below, scale});
      if (mapping_ != "tf_crop_and_resize") continue;
      const Tensor region = reshape(cast(c_[1], DType::F32), {count * 2});
      s.crop_start = entry(region, 0, i);
      s.crop_end = entry(region, 0, count + i);
    }
    const std::string_view policy = c_.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
    if (has_sizes && policy != "stretch") keep_aspect_ratio(stretches, policy == "not_larger");
    return stretches;
  }

  void keep_aspect_ratio(std::vector<Stretch>& stretches, bool takes_least) {
    Fraction common = stretches.at(0).scale;
    for (const Stretch& s : stretches) {
      const Dim excess = s.scale.above * common.below - common.above * s.scale.below;
      c_.need(excess.is_constant(), "fixed extents to keep their ratio");
      if ((excess.offset() < 0) == takes_least) common = s.scale;
    }
    for (Stretch& s : stretches) {
      s.scale = common;
      s.to = (s.from * common.above * 2 + common.below) / (common.below * 2);
    }
  }

  // Result i lies at (i * slope + start) / unit, which is never below -1.
  Positions positions(const Stretch& s) const {
    const auto& [above, below] = s.scale;
    Dim slope = below * 2, start = below - above, unit = above * 2;
    if (mapping_ == "half_pixel_symmetric") start = start + s.from * above - s.to * below;
    if (mapping_ == "pytorch_half_pixel") start = start * min(s.to - 1, 1);
    if (mapping_ == "tf_half_pixel_for_nn") start = below;
    if (mapping_ == "asymmetric") start = 0;
    if (mapping_ == "align_corners") std::tie(slope, start, unit) = std::tuple(s.from - 1, Dim(0), max(s.to - 1, 1));
    const Tensor shifted = iota(c_.graph, {s.to}, 0) * slope + (start + unit);
    return {shifted / unit - 1, shifted % unit, number(shifted, unit)};
  }

  Positions cropped_positions(const Stretch& s) const {
    const Tensor steps = cast(iota(c_.graph, {s.to}, 0), DType::F32), gaps = number(steps, s.to - 1);
    const Tensor share = select(gaps > 0, steps / gaps, like(steps, 0.5));
    const Tensor position = (s.crop_start * (1 - share) + s.crop_end * share) * (s.from - 1),
                 whole = rounded_down(position);
    return {cast(whole, DType::I64), position - whole, like(whole, 1)};
  }

  static Tensor lies_inside(const Stretch& s, const Positions& at) {
    return is_within(at.whole, s.from) & is_within(at.whole + cast(at.rest > 0, DType::I64), s.from);
  }

  Tensor nearest(const Stretch& s, const Positions& at) const {
    const std::string_view rounding = !is_legacy_                                  ? rounding_
                                      : proves_below(s.scale.above, s.scale.below) ? "ceil"
                                                                                   : "floor";
    const Tensor goes_up = rounding == "round_prefer_floor"  ? at.unit < at.rest * 2
                           : rounding == "round_prefer_ceil" ? ~(at.rest * 2 < at.unit)
                                                             : at.rest > 0;
    const Tensor index = rounding == "floor" ? at.whole : at.whole + cast(goes_up, DType::I64);
    return maximum(index, like(index, 0));  // Gather clamps the other end.
  }

  // Against aliasing, the filter widens as much as the image shrinks.
  Tensor blend(Tensor x, const Stretch& s, const Positions& at) const {
    const Fraction width = antialiases_ ? Fraction{max(s.scale.above, s.scale.below), s.scale.above} : Fraction{1, 1};
    const Dim reach = ceil_div(width.above * (mode_ == "cubic" ? 2 : 1), width.below);
    const Tensor offsets = iota(c_.graph, {reach * 2, 1}, 0) + (1 - reach);
    const Tensor fraction = cast(at.rest, x.dtype()) / cast(at.unit, x.dtype());
    const Tensor distance = (cast(offsets, x.dtype()) - fraction) * width.below / width.above;
    Taps taps{at.whole + offsets, mode_ == "cubic" ? cubic_share(distance, sharpness_) : linear_share(distance)};
    if (excludes_outside_) taps = taps.inside(s.from);
    if (excludes_outside_ || antialiases_) taps.weights = taps.weights / reduce(taps.weights, OpKind::Add, {0});
    const Tensor indices = maximum(taps.indices, like(offsets, 0));
    const auto weighed = [&](Tensor places, Tensor shares) {
      const Tensor pixels = gather(x, places, s.axis);
      shares = reshape(shares, shares.shape().append(Shape::filled(x.rank() - s.axis - 1, 1)));
      // Some of these taps lie outside the filter or the image, where not even a NaN counts.
      return (excludes_outside_ || antialiases_ ? or_zero(~equals(shares, 0), pixels) : pixels) * shares;
    };
    if (reach != 1 && reach != 2)
      return entry(reduce(weighed(indices, taps.weights), OpKind::Add, {s.axis}), s.axis, 0);
    // A term for each tap adds no axis, so the transposes of convolutions pass through.
    Tensor sum = weighed(entry(indices, 0, 0), entry(taps.weights, 0, 0));
    for (int tap = 1; tap < reach.offset() * 2; ++tap)
      sum = sum + weighed(entry(indices, 0, tap), entry(taps.weights, 0, tap));
    return sum;
  }

  Call& c_;
  bool is_legacy_;
  std::string_view mode_, rounding_, mapping_;
  bool antialiases_, excludes_outside_;
  double sharpness_, fill_;
};

}  // namespace

Results resize(Call& c) { return Resizer(c).run(); }

}  // namespace rlxc::onnx
