// Rounds tokens to bfloat16, or to one-byte codes, each token on its own range.
// Zero stays exact, as a ReLU's output is mostly zeros.
#include <cmath>

#include "product/linear.h"

namespace normvit::product {
namespace {

// The tokens' scales are worked out together, one in each lane.
static_assert(kTokensAtOnce % kLanes == 0);

struct Smoothing {
  const float *scale, *shift;
};

// Calls body(r, channel, smoothed values) over R tokens, which share each load of the layer's scale and shift.
template <int R, class Body>
NORMVIT_INLINE void for_smoothed(Smoothing smoothing, auto inputs, Map from, Body body) {
  for_vectors(inputs, [=](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
    const Vec scale = load(smoothing.scale + c), shift = load(smoothing.shift + c);
    NORMVIT_EACH_ROW body(r, c, load(from.at(r) + c, lanes) * scale + shift);
  });
}

// As integers, positive floats are in order if signed, and negative ones by size if unsigned. NaN lies beyond infinity
// in both orders, so unlike the floats' own minimum and maximum, these keep it.
NORMVIT_INLINE Vec more_positive(Vec a, Vec b) { return (Vec)((Ints)a > (Ints)b ? (Ints)a : (Ints)b); }
NORMVIT_INLINE Vec more_negative(Vec a, Vec b) { return (Vec)((Bits)a > (Bits)b ? (Bits)a : (Bits)b); }

// Finds the range of each lane of each token, with zero included.
template <int R>
NORMVIT_INLINE void measure(Smoothing smoothing, auto inputs, Map from, Vec* lowest, Vec* highest) {
  Vec low[R], high[R] = {};
  NORMVIT_EACH_ROW low[r] = (Vec)(Bits{} + 0x80000000u);
  for_smoothed<R>(smoothing, inputs, from, [&](int r, Index, Vec v) NORMVIT_INLINE_LAMBDA {
    low[r] = more_negative(v, low[r]), high[r] = more_positive(v, high[r]);
  });
  NORMVIT_EACH_ROW lowest[r] = low[r], highest[r] = high[r];
}

void quantize_batch(const Linear& layer, auto inputs, Map from, Index count, std::uint8_t* codes, Index code_stride,
                    TokenScale* scales) {
  const Smoothing smoothing{layer.input_scale.data(), layer.input_shift.data()};
  Vec lows[kTokensAtOnce], highs[kTokensAtOnce];
  float steps[kTokensAtOnce], inverses[kTokensAtOnce], offsets[kTokensAtOnce];
  for_row_groups(0, count, [&]<int R>(Index t, Constant<R>) NORMVIT_INLINE_LAMBDA {
    measure<R>(smoothing, inputs, from.from(t), lows + t, highs + t);
  });
  for (Index t = count; t % kLanes; ++t) lows[t] = highs[t] = Vec{};
  // One code is spare, so that rounding the zero point up never pushes the largest value out of range.
  const float intervals = layer.largest_code - 1, middle = kSignedCodes ? (layer.largest_code + 1) / 2 : 0;
  for (Index t = 0; t < count; t += kLanes) {
    const Vec lowest = reduce_each(lows + t, [](Vec a, Vec b) { return more_negative(a, b); });
    const Vec highest = reduce_each(highs + t, [](Vec a, Vec b) { return more_positive(a, b); });
    const Vec range = maximum(splat(1e-30f), highest - lowest), inverse = intervals / range;
    const Vec zero = maximum(-lowest * inverse, Vec{}), nearest = (zero + kRounder) - kRounder;
    // Codes cannot hold NaN or infinity, so the scale carries them to the output.
    store(steps + t, range / intervals + (range - range)), store(inverses + t, inverse);
    store(offsets + t, (nearest < zero ? nearest + 1 : nearest) - middle + kRounder);
  }
  for (Index t = 0; t < count; ++t) scales[t] = {steps[t], (std::int16_t)read<std::int32_t>(offsets + t)};
  for_row_groups(0, count, [&]<int R>(Index t, Constant<R>) NORMVIT_INLINE_LAMBDA {
    Vec factor[R], offset[R];
    NORMVIT_EACH_ROW factor[r] = splat(inverses[t + r]), offset[r] = splat(offsets[t + r]);
    std::uint8_t* to = codes + t * code_stride;
    for_smoothed<R>(smoothing, inputs, from.from(t), [&](int r, Index c, Vec v) NORMVIT_INLINE_LAMBDA {
      store_low_bytes(to + r * code_stride + c, v * factor[r] + offset[r]);
    });
  });
}

void round_to_bfloat16(Map from, Index count, Index inputs, std::uint8_t* to, Index stride) {
  for (Index t = 0; t < count; ++t, to += stride)
    for (Index c = 0; c < inputs; c += 2 * kLanes)
      store(reinterpret_cast<float*>(to + 2 * c), BFloat16Pairs::pack_row(from.at(t) + c, inputs - c));
}

}  // namespace

void quantize(const Linear& layer, Map from, Index count, std::uint8_t* codes, Index code_stride, TokenScale* scales) {
  if (!layer.is_int8()) return round_to_bfloat16(from, count, layer.inputs, codes, code_stride);
  with_width(layer.inputs, [&](auto inputs) {
    for (Index t = 0; t < count; t += kTokensAtOnce)
      quantize_batch(layer, inputs, from.from(t), std::min(kTokensAtOnce, count - t), codes + t * code_stride,
                     code_stride, scales + t);
  });
}

}  // namespace normvit::product
