// A linear layer with packed weights, in float32 or int8.
#pragma once

#include "../activation.h"
#include "map.h"

namespace normvit::product {

// The int8 instructions sum this many neighbouring inputs at once.
constexpr Index kInt8Group = 4;
// With more inputs than this, a 32-bit sum of products could overflow.
constexpr Index kMostInt8Inputs = 65536;
// Without VNNI, two products are added in 16 bits: 2 * 255 * 64 fits, and so does 2 * 127 * 128.
constexpr int kLargestWeightWithoutVnni = 64;

// Tokens that are normalized or quantized together, so that one's reductions overlap with the next one's.
constexpr Index kTokensAtOnce = 8;

enum class Arithmetic { kFloat, kInt8, kInt8Vnni };

// Whether this build has int8 kernels, and whether the CPU has the VNNI instruction that they can use.
constexpr bool kHasInt8 = kLanes >= 8;
bool has_vnni();

struct Linear {
  Arithmetic arithmetic;
  Index inputs, outputs;
  // (panels, inputs, kPanel) floats, or (panels, groups of inputs, kPanel, kInt8Group) signed bytes.
  const unsigned char* weight;
  PerChannel bias;

  // int8 only. The layer quantizes x * input_scale + input_shift, which moves outliers into the weights.
  PerChannel weight_scale, input_scale, input_shift;
  Buffer<std::int32_t> weight_sums;
  int largest_code = 0;

  bool is_int8() const { return arithmetic != Arithmetic::kFloat; }
  // A step takes four bytes of a token and one cache line of a panel, in either precision.
  Index steps() const { return is_int8() ? ceil_div(inputs, kInt8Group) : inputs; }
  Index panel_bytes() const { return steps() * kPanel * 4; }
  // Fills weight_sums and largest_code from the weights.
  void inspect_int8_weights();
};

// How one token was quantized: value = scale * (code - zero_point).
struct TokenScale {
  float scale;
  std::int32_t zero_point;
};

// Tokens as a layer reads them: floats, or unsigned bytes with their scales.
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

// Writes whole vectors of codes, so `code_stride` is at least whole_panels(layer.inputs).
void quantize(const Linear& layer, Map from, Index count, std::uint8_t* codes, Index code_stride, TokenScale* scales);

}  // namespace normvit::product
