// Turns tokens into one-byte codes, each token on its own range. Zero stays exact, as a ReLU's output is mostly zeros.
#include <cmath>

#include "product/linear.h"

namespace normvit::product {
namespace {

// The R tokens share each load of the layer's scale and shift, and their slow reductions overlap.
template <int R>
NORMVIT_INLINE void quantize_tokens(const Linear& layer, Map from, std::uint8_t* codes, Index code_stride,
                                    TokenScale* scales) {
  const float *input_scale = layer.input_scale.data(), *input_shift = layer.input_shift.data();
  const auto for_smoothed = [=, inputs = layer.inputs](auto body) NORMVIT_INLINE_LAMBDA {
    for_vectors(inputs, [=](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
      const Vec scale = load(input_scale + c), shift = load(input_shift + c);
      NORMVIT_EACH_ROW body(r, c, load(from.at(r) + c, lanes) * scale + shift);
    });
  };
  Vec low[R] = {}, high[R] = {}, total[R] = {}, inverses[R], offsets[R];
  for_smoothed([&](int r, Index, Vec v) NORMVIT_INLINE_LAMBDA {
    low[r] = minimum(low[r], v), high[r] = maximum(high[r], v), total[r] += v;
  });
  // One code is spare, so that rounding the zero point up never pushes the largest value out of range.
  const float intervals = layer.largest_code - 1;
  NORMVIT_EACH_ROW {
    const float lowest = reduce_lanes(low[r], [](auto a, auto b) { return a < b ? a : b; });
    const float highest = reduce_lanes(high[r], [](auto a, auto b) { return a > b ? a : b; });
    const float range = std::max(highest - lowest, 1e-30f), inverse = intervals / range;
    // Codes cannot hold NaN or infinity, so the scale carries them to the output.
    scales[r] = all_finite(total[r]) ? TokenScale{range / intervals, (std::int32_t)std::ceil(-lowest * inverse)}
                                     : TokenScale{NAN, 0};
    if (kSignedCodes) scales[r].zero_point -= (layer.largest_code + 1) / 2;
    inverses[r] = splat(inverse), offsets[r] = splat(kRounder + scales[r].zero_point);
  }
  for_smoothed([&, codes, code_stride](int r, Index c, Vec v) NORMVIT_INLINE_LAMBDA {
    store_low_bytes(codes + r * code_stride + c, v * inverses[r] + offsets[r]);
  });
}

}  // namespace

void quantize(const Linear& layer, Map from, Index count, std::uint8_t* codes, Index code_stride, TokenScale* scales) {
  for_row_groups(0, count, [&]<int R>(Index t, Constant<R>) NORMVIT_INLINE_LAMBDA {
    quantize_tokens<R>(layer, from.from(t), codes + t * code_stride, code_stride, scales + t);
  });
}

void Linear::inspect_int8_weights() {
  const auto* values = reinterpret_cast<const std::int8_t*>(weight);
  std::int32_t* sums = weight_sums.reserve(whole_panels(outputs));
  int largest = 0;
  for (Index panel = 0; panel < ceil_div(outputs, kPanel); ++panel) {
    std::int32_t by_byte[kPanel * kInt8Group] = {};
    for (Index left = depth(); left > 0; --left, values += kPanel * kInt8Group)
      for (Index i = 0; i < kPanel * kInt8Group; ++i)
        by_byte[i] += values[i], largest = std::max(largest, std::abs(values[i]));
    for (Index i = 0; i < kPanel * kInt8Group; ++i) sums[panel * kPanel + i / kInt8Group] += by_byte[i];
  }
  // Weights that are too large for Int8Pairs still run on it, with tokens of 7 bits.
  largest_code = arithmetic == Arithmetic::kInt8Dot || largest <= kLargestPairedWeight ? 255 : 127;
}

}  // namespace normvit::product
