// Turns tokens into one-byte codes, each token on its own range. Zero stays exact, as a ReLU's output is mostly zeros.
#include <cmath>

#include "product/linear.h"

namespace normvit::product {
namespace {

// The tokens' scales are worked out together, one in each lane.
static_assert(kTokensAtOnce % kLanes == 0);

// Calls body(r, channel, smoothed values) over R tokens, which share each load of the layer's scale and shift.
template <int R, class Body>
NORMVIT_INLINE void for_smoothed(const Linear& layer, Map from, Body body) {
  const float *input_scale = layer.input_scale.data(), *input_shift = layer.input_shift.data();
  for_vectors(layer.inputs, [=](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
    const Vec scale = load(input_scale + c), shift = load(input_shift + c);
    NORMVIT_EACH_ROW body(r, c, load(from.at(r) + c, lanes) * scale + shift);
  });
}

// Finds each token's range, with zero included. It is infinite for a token that holds NaN or infinity.
template <int R>
NORMVIT_INLINE void measure(const Linear& layer, Map from, float* lowest, float* highest) {
  Vec low[R] = {}, high[R] = {}, total[R] = {};
  for_smoothed<R>(layer, from, [&](int r, Index, Vec v) NORMVIT_INLINE_LAMBDA {
    low[r] = minimum(v, low[r]), high[r] = maximum(v, high[r]), total[r] += v;
  });
  NORMVIT_EACH_ROW {
    const Vec spoiled = minimum(total[r] - total[r], splat(INFINITY));
    lowest[r] = reduce_lanes(low[r], [](auto a, auto b) { return a < b ? a : b; });
    highest[r] = reduce_lanes(high[r] + spoiled, [](auto a, auto b) { return a > b ? a : b; });
  }
}

void quantize_batch(const Linear& layer, Map from, Index count, std::uint8_t* codes, Index code_stride,
                    TokenScale* scales) {
  float lowest[kTokensAtOnce] = {}, highest[kTokensAtOnce] = {};
  float steps[kTokensAtOnce], inverses[kTokensAtOnce], zero_points[kTokensAtOnce];
  for_row_groups(0, count, [&]<int R>(Index t, Constant<R>) NORMVIT_INLINE_LAMBDA {
    measure<R>(layer, from.from(t), lowest + t, highest + t);
  });
  // One code is spare, so that rounding the zero point up never pushes the largest value out of range.
  const float intervals = layer.largest_code - 1, middle = kSignedCodes ? (layer.largest_code + 1) / 2 : 0;
  for (Index t = 0; t < count; t += kLanes) {
    const Vec range = maximum(splat(1e-30f), load(highest + t) - load(lowest + t)), inverse = intervals / range;
    const Vec zero = maximum(-load(lowest + t) * inverse, Vec{}), nearest = (zero + kRounder) - kRounder;
    // Codes cannot hold NaN or infinity, so the scale carries them to the output.
    store(steps + t, range / intervals + (range - range)), store(inverses + t, inverse);
    store(zero_points + t, (nearest < zero ? nearest + 1 : nearest) - middle);
  }
  for_row_groups(0, count, [&]<int R>(Index t, Constant<R>) NORMVIT_INLINE_LAMBDA {
    Vec factors[R], offsets[R];
    NORMVIT_EACH_ROW {
      scales[t + r] = {steps[t + r], (std::int32_t)zero_points[t + r]};
      factors[r] = splat(inverses[t + r]), offsets[r] = splat(zero_points[t + r]) + kRounder;
    }
    std::uint8_t* to = codes + t * code_stride;
    for_smoothed<R>(layer, from.from(t), [&](int r, Index c, Vec v) NORMVIT_INLINE_LAMBDA {
      store_low_bytes(to + r * code_stride + c, v * factors[r] + offsets[r]);
    });
  });
}

}  // namespace

void quantize(const Linear& layer, Map from, Index count, std::uint8_t* codes, Index code_stride, TokenScale* scales) {
  for (Index t = 0; t < count; t += kTokensAtOnce)
    quantize_batch(layer, from.from(t), std::min(kTokensAtOnce, count - t), codes + t * code_stride, code_stride,
                   scales + t);
}

}  // namespace normvit::product
