// Turns tokens into unsigned bytes, each token on its own range. Zero is always exact, as most of a ReLU's output is.
#include <cmath>

#include "linear.h"

namespace normvit::product {
namespace {

// Adding this rounds a float to a whole number, which it leaves in the low bits.
constexpr float kRounder = 1.5f * (1 << 23);

NORMVIT_INLINE void store_low_bytes(std::uint8_t* to, Vec v) {
#if defined(__AVX512F__)
  _mm_storeu_si128((__m128i*)to, _mm512_maskz_cvtepi32_epi8(0xffff, (__m512i)v));
#elif defined(__AVX2__)
  const __m256i halves = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0c080400));
  _mm_storel_epi64((__m128i*)to,
                   _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
#else
  for (int i = 0; i < kLanes; ++i) to[i] = ((Bits)v)[i];
#endif
}

}  // namespace

void quantize(const Linear& layer, Map from, Index count, std::uint8_t* codes, Index code_stride, TokenScale* scales) {
  const float *input_scale = layer.input_scale.data(), *input_shift = layer.input_shift.data();
  const Index inputs = layer.inputs;
  // One code is spare, so that rounding the zero point up never pushes the largest value out of range.
  const float intervals = layer.largest_code - 1;
  const auto smoothed = [=](const float* token, Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
    return load(token + c, lanes) * load(input_scale + c) + load(input_shift + c);
  };
  for (Index first = 0; first < count; first += kTokensAtOnce) {
    const Index end = std::min(count, first + kTokensAtOnce);
    float inverses[kTokensAtOnce];
    for (Index t = first; t < end; ++t) {
      Vec low{}, high{}, total{};
      for_vectors(inputs, [&, token = from.at(t)](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
        const Vec v = smoothed(token, c, lanes);
        low = minimum(low, v), high = maximum(high, v), total += v;
      });
      const float lowest = reduce_lanes(low, [](auto a, auto b) { return a < b ? a : b; });
      const float highest = reduce_lanes(high, [](auto a, auto b) { return a > b ? a : b; });
      const float range = std::max(highest - lowest, 1e-30f), inverse = intervals / range;
      inverses[t - first] = inverse;
      // Codes cannot hold NaN or infinity, so the scale carries them to the output.
      scales[t] = all_finite(total) ? TokenScale{range / intervals, (std::int32_t)std::ceil(-lowest * inverse)}
                                    : TokenScale{NAN, 0};
    }
    for (Index t = first; t < end; ++t) {
      const Vec inverse = splat(inverses[t - first]), offset = splat(kRounder + scales[t].zero_point);
      for_vectors(inputs,
                  [=, token = from.at(t), to = codes + t * code_stride](Index c, auto lanes)
                      NORMVIT_INLINE_LAMBDA { store_low_bytes(to + c, smoothed(token, c, lanes) * inverse + offset); });
    }
  }
}

void Linear::inspect_int8_weights() {
  const auto* values = reinterpret_cast<const std::int8_t*>(weight);
  std::int32_t* sums = weight_sums.reserve(whole_panels(outputs));
  int largest = 0;
  for (Index panel = 0; panel < ceil_div(outputs, kPanel); ++panel) {
    std::int32_t by_byte[kPanel * kInt8Group] = {};
    for (Index step = steps(); step > 0; --step, values += kPanel * kInt8Group)
      for (Index i = 0; i < kPanel * kInt8Group; ++i)
        by_byte[i] += values[i], largest = std::max(largest, std::abs(values[i]));
    for (Index i = 0; i < kPanel * kInt8Group; ++i) sums[panel * kPanel + i / kInt8Group] += by_byte[i];
  }
  // Weights that were rounded for VNNI still run without it, on tokens of 7 bits.
  largest_code = arithmetic == Arithmetic::kInt8Vnni || largest <= kLargestWeightWithoutVnni ? 255 : 127;
}

}  // namespace normvit::product
