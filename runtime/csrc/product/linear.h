// A linear layer with packed weights, in float32, bfloat16 or int8.
#pragma once

#include "activation.h"
#include "product/map.h"
#include "product/tile.h"

namespace normvit::product {

// The int8 instructions sum this many neighbouring inputs at once.
constexpr Index kInt8Group = 4;
// With more inputs than this, a 32-bit sum of products could overflow.
constexpr Index kMostInt8Inputs = 65536;
// Int8Pairs adds two products in 16 bits. With unsigned codes 2 * 255 * 64 fits, and with signed ones 2 * 128 * 127.
// Larger weights need codes of 7 bits.
constexpr int kLargestPairedWeight = kSignedCodes ? 127 : 64;

// Int8Runs adds a run, the same two bytes of kRunTerms neighbouring terms, in 16 bits. That fits if the run's positive
// weights add up to at most kLargestRunSum, and its negative ones too. A larger run is first divided by 2 or 4, and its
// sum is multiplied back. So a layer can use Int8Runs if the weights of all such runs are multiples of that factor.
constexpr int kRunTerms = 4, kLargestRunSum = 128;

// Tokens that are normalized or quantized together, so that one's reductions overlap with the next one's.
constexpr Index kTokensAtOnce = 16;

enum class Arithmetic { kFloat32, kBFloat16, kInt8Pairs, kInt8Dot };
constexpr bool kHasInt8 = !std::is_same_v<Int8Pairs, Float32>, kHasInt8Runs = !std::is_same_v<Int8Runs, Int8Pairs>;

struct Linear {
  Arithmetic arithmetic;
  Index inputs, outputs;
  // (panels, inputs, kPanel) floats, or (panels, groups of inputs, kPanel, group) bfloat16 or signed bytes.
  const unsigned char* weight;
  PerChannel bias;

  // int8 only. The layer quantizes x * input_scale + input_shift, which moves outliers into the weights.
  PerChannel weight_scale, input_scale, input_shift;
  // Minus the sum of each output's weights.
  Buffer<std::int32_t> negated_sums;
  int largest_code = 0;
  // Empty unless Int8Runs is used: the divided weights, and (panels, runs, kPanel, 2) factors.
  Buffer<std::int8_t> run_weight, run_factors;

  bool is_int8() const { return arithmetic == Arithmetic::kInt8Pairs || arithmetic == Arithmetic::kInt8Dot; }
  bool is_float32() const { return arithmetic == Arithmetic::kFloat32; }
  // The number of terms in the product. Each takes four bytes of a token and one cache line of a panel.
  Index depth() const { return is_int8() ? ceil_div(inputs, kInt8Group) : is_float32() ? inputs : ceil_div(inputs, 2); }
  Index panel_bytes() const { return depth() * kPanel * 4; }
  const unsigned char* weight_in_use() const {
    return run_weight.empty() ? weight : reinterpret_cast<const unsigned char*>(run_weight.data());
  }
  // Fills the members from negated_sums on, from the weights.
  void inspect_int8_weights();
};

template <class T>
constexpr Index kGroupOf = std::is_same_v<T, float> ? 1 : kInt8Group;

// Rearranges an (outputs, inputs) weight of float or int8 as Linear::weight, padded with zeros.
template <class T>
void pack_weight(const T* from, Index outputs, Index inputs, T* to) {
  for (Index panel = 0; panel < outputs; panel += kPanel)
    for (Index group = 0; group < inputs; group += kGroupOf<T>)
      for (Index output = panel; output < panel + kPanel; ++output)
        for (Index input = group; input < group + kGroupOf<T>; ++input)
          *to++ = output < outputs && input < inputs ? from[output * inputs + input] : 0;
}

// How one token was quantized: value = scale * (code - zero_point).
struct TokenScale {
  float scale;
  std::int32_t zero_point;
};

// Tokens as a layer reads them: floats, bfloat16, or one-byte codes with their scales.
struct Input {
  const unsigned char* tokens;
  Index count, token_bytes;
  const TokenScale* scales;
};

// to = activation(product + bias + residual_scale * residual) + shift. `residual` has the strides of `to`, and may be
// it.
struct Output {
  Map to;
  const float* residual = nullptr;
  const float* residual_scale = nullptr;
  Activation activation = Activation::kNone;
  float shift = 0;
};

// `next` is the layer that runs after this one, if known. Its first weights are fetched meanwhile.
void multiply(int threads, const Linear& layer, const Input& input, const Output& output, const Linear* next = nullptr);

// Rounds tokens for a layer that is not float32. It writes whole vectors, so `code_stride` is at least
// whole_panels(layer.inputs) bytes for int8, and 2 * (whole_panels(layer.inputs) + kPanel) for bfloat16.
void quantize(const Linear& layer, Map from, Index count, std::uint8_t* codes, Index code_stride, TokenScale* scales);

// Returns a copy of a float32 layer whose weights are rounded to bfloat16. The CPU must have it.
std::shared_ptr<const Linear> in_bfloat16(const Linear& layer);

}  // namespace normvit::product
