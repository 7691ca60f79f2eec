// Every kind of step. Each make_ function throws std::invalid_argument unless its parts fit one another.
#pragma once

#include <optional>
#include <stdexcept>
#include <utility>

#include "steps/filter.h"
#include "steps/norm.h"

namespace normvit::steps {

inline void require_fit(bool fits) {
  if (!fits) throw std::invalid_argument("the layers of a step have the wrong sizes for one another");
}

SharedStep make_normalize(const Norm& norm);

// activation(conv(x)) with a square filter. `parts` share the filter's rows equally, and their outputs add up.
// A part's inputs are ordered (rows, columns, channels).
SharedStep make_conv(std::vector<Layer> parts, Index size, Index stride, Index padding, Activation activation);

// residual_scale * x + the sum over `slices` of second(activation(first(norm(x)))).
// The first layers all read the same input, so in int8 they must smooth it alike.
using MlpSlice = std::pair<Layer, Layer>;
SharedStep make_mlp(const Norm& norm, std::vector<MlpSlice> slices, Activation activation, PerChannel residual_scale);

// MVTM: residual_scale * x + narrow(filters(relu(widen(norm(x)))^2 + shift)).
// A group is whole panels of neighbouring channels: its filter, and the one-row filter that follows it, if any.
using FilterGroup = std::pair<Filter, std::optional<Filter>>;
SharedStep make_token_mixer(const Norm& norm, Layer widen, float shift, std::vector<FilterGroup> groups, Layer narrow,
                            PerChannel residual_scale);

// x + second(gelu(first(norm(x)) + first_bias) * scale + shift) + second_bias.
struct LocalConvWeights {
  Filter first, second;
  PerChannel first_bias, scale, shift, second_bias;
};
SharedStep make_local_convs(const Norm& norm, LocalConvWeights weights);

// x + projection(BiNorm(qkv(norm(x)))), or without `unit_length` the same products with no norms.
struct AttentionWeights {
  Norm norm;
  Layer qkv, projection;
  Index heads;
  bool unit_length;
};
SharedStep make_attention(const AttentionWeights& weights);

// Pools each image into one token. The token passes through the blocks, and in each attends to itself and the patches.
struct ClassBlock {
  AttentionWeights attention;
  Layer patch_keys_values;
  SharedStep mlp;
};
SharedStep make_class_pool(PerChannel token, std::vector<ClassBlock> blocks);

}  // namespace normvit::steps
