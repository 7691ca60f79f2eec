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

// kNone is BiNorm's two products without its norms.
enum class AttentionKind { kNone, kBiNorm, kSoftmax };

inline AttentionKind attention_kind_named(const std::string& name) {
  if (name == "none") return AttentionKind::kNone;
  if (name == "binorm") return AttentionKind::kBiNorm;
  if (name == "softmax") return AttentionKind::kSoftmax;
  throw std::invalid_argument("unknown attention: " + name);
}

// x + projection(attention(qkv(norm(x)))).
struct AttentionWeights {
  Norm norm;
  Layer qkv, projection;
  Index heads;
  AttentionKind kind;
};
SharedStep make_attention(const AttentionWeights& weights);

// Pools each image into one token. The token passes through the blocks, and in each attends to itself and the patches.
struct ClassBlock {
  AttentionWeights attention;
  Layer patch_keys_values;
  SharedStep mlp;
};
SharedStep make_class_pool(PerChannel token, std::vector<ClassBlock> blocks);

// Puts `prefix` class and register tokens before an image's patches, and adds the patches' positions.
// `table` is (prefix + patches, channels), and the output is (images, prefix + patches, 1, channels).
SharedStep make_embed_tokens(std::vector<float> table, Index channels, Index prefix);

// Pools each image into the mean of `count` of its tokens, from `first` on.
SharedStep make_token_mean(Index channels, Index first, Index count);

}  // namespace normvit::steps
