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

// The R tokens share each load of the layer's scale and shift, and their slow reductions overlap.
template <int R>
NORMVIT_INLINE void quantize_tokens(const Linear& layer, Map from, std::uint8_t* codes, Index code_stride,
                                    TokenScale* scales) {
  const float *input_scale = layer.input_scale.data(), *input_shift = layer.input_shift.data();
  const auto for_smoothed = [=, inputs = layer.inputs](auto body) NORMVIT_INLINE_LAMBDA {
    for_vectors(inputs, [=](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
      const Vec scale = load(input_scale + c), shift = load(input_shift + c);
      NORMVIT_UNROLL
      for (int r = 0; r < R; ++r) body(r, c, load(from.at(r) + c, lanes) * scale + shift);
    });
  };
  Vec low[R] = {}, high[R] = {}, total[R] = {}, inverses[R], offsets[R];
  for_smoothed([&](int r, Index, Vec v) NORMVIT_INLINE_LAMBDA {
    low[r] = minimum(low[r], v), high[r] = maximum(high[r], v), total[r] += v;
  });
  // One code is spare, so that rounding the zero point up never pushes the largest value out of range.
  const float intervals = layer.largest_code - 1;
  NORMVIT_UNROLL
  for (int r = 0; r < R; ++r) {
    const float lowest = reduce_lanes(low[r], [](auto a, auto b) { return a < b ? a : b; });
    const float highest = reduce_lanes(high[r], [](auto a, auto b) { return a > b ? a : b; });
    const float range = std::max(highest - lowest, 1e-30f), inverse = intervals / range;
    // Codes cannot hold NaN or infinity, so the scale carries them to the output.
    scales[r] = all_finite(total[r]) ? TokenScale{range / intervals, (std::int32_t)std::ceil(-lowest * inverse)}
                                     : TokenScale{NAN, 0};
    inverses[r] = splat(inverse), offsets[r] = splat(kRounder + scales[r].zero_point);
  }
  for_smoothed([&, codes, code_stride](int r, Index c, Vec v) NORMVIT_INLINE_LAMBDA {
    store_low_bytes(codes + r * code_stride + c, v * inverses[r] + offsets[r]);
  });
}

}  // namespace

void quantize(const Linear& layer, Map from, Index count, std::uint8_t* codes, Index code_stride, TokenScale* scales) {
  Index t = 0;
  for (; t + 4 <= count; t += 4)
    quantize_tokens<4>(layer, from.from(t), codes + t * code_stride, code_stride, scales + t);
  for (; t < count; ++t) quantize_tokens<1>(layer, from.from(t), codes + t * code_stride, code_stride, scales + t);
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
