// The names and arguments of these calls are part of the file format. docs/nvt-format.md lists them.
#include "model/build_steps.h"

#include "steps/map_steps.h"

namespace normvit::model {

using namespace steps;

namespace {

constexpr Index kWidestHead = 1024;

Index channels_of(const Value& value) { return value.integer(1, kMostChannels); }
Activation activation_of(const Value& value) { return activation_named(value.name()); }

SharedStep conv(const Value& call, Products products) {
  return make_conv(call[0].each([=](const Value& part) { return build_linear(part, products); }),
                   call[1].integer(1, kLargestFilter), call[2].integer(1, kLargestFilter),
                   call[3].integer(0, kLargestFilter), activation_of(call[4]));
}

SharedStep mlp(const Value& call, Products products) {
  if (!call.is_call("mlp", 4)) call.reject("an MLP");
  const Norm norm = build_norm(call[0]);
  const auto slice = [=](const Value& pair) {
    return MlpSlice{build_linear(pair[0], products), build_linear(pair[1], products)};
  };
  return make_mlp(norm, call[1].each(slice), activation_of(call[2]), build_per_channel(call[3], norm.channels));
}

SharedStep token_mixer(const Value& call, Products products) {
  const Norm norm = build_norm(call[0]);
  const auto group = [](const Value& filters) {
    const std::size_t count = filters.list().size();
    require_fit(count == 1 || count == 2);
    return FilterGroup{build_filter(filters[0]), count == 2 ? std::optional(build_filter(filters[1])) : std::nullopt};
  };
  return make_token_mixer(norm, build_linear(call[1], products), call[2].number(), call[3].each(group),
                          build_linear(call[4], products), build_per_channel(call[5], norm.channels));
}

SharedStep local_convs(const Value& call) {
  const Norm norm = build_norm(call[0]);
  const auto row = [&](int index) { return build_per_channel(call[index], norm.channels); };
  return make_local_convs(norm, {build_filter(call[1]), build_filter(call[5]), row(2), row(3), row(4), row(6)});
}

AttentionWeights attention_weights(const Value& call, Products products) {
  if (!call.is_call("attention_weights", 5)) call.reject("the weights of attention");
  const AttentionWeights weights{build_norm(call[0]), build_linear(call[1], products), build_linear(call[2], products),
                                 channels_of(call[3]), attention_kind_named(call[4].name())};
  // BiNorm's memory is the square of a head's width.
  expect(weights.projection->inputs <= kWidestHead * weights.heads, "an attention head is too wide");
  return weights;
}

SharedStep class_pool(const Value& call, Products products) {
  const auto blocks = call[1].each([=](const Value& block) {
    if (!block.is_call("class_block", 3)) block.reject("a class-attention block");
    return ClassBlock{attention_weights(block[0], products), build_linear(block[1], products), mlp(block[2], products)};
  });
  require_fit(!blocks.empty());
  return make_class_pool(build_per_channel(call[0], blocks[0].attention.norm.channels), blocks);
}

SharedStep embed_tokens(const Value& call) {
  const Value::Shape& shape = call[0].shape(2);
  const float* table = call[0].values<float>(shape);
  return make_embed_tokens({table, table + shape[0] * shape[1]}, shape[1], call[1].integer(0, shape[0]));
}

SharedStep group_norm_relu(const Value& call) {
  const Index channels = call[0].shape(1)[0];
  return make_group_norm_relu(channels, channels_of(call[2]), build_per_channel(call[0], channels),
                              build_per_channel(call[1], channels), call[3].number());
}

// A copy of a tensor of (height, width, channels).
Table table_of(const Value& tensor) {
  const Value::Shape& shape = tensor.shape(3);
  const float* values = tensor.values<float>(shape);
  const MapShape sides{1, shape[0], shape[1], shape[2]};
  return {sides, {values, values + sides.size()}};
}

}  // namespace

SharedStep build_step(const Value& call, Products products) {
  if (call.is_call("normalize", 1)) return make_normalize(build_norm(call[0]));
  if (call.is_call("conv", 5)) return conv(call, products);
  if (call.is_call("mlp", 4)) return mlp(call, products);
  if (call.is_call("token_mixer", 6)) return token_mixer(call, products);
  if (call.is_call("local_convs", 7)) return local_convs(call);
  if (call.is_call("attention", 1)) return make_attention(attention_weights(call[0], products));
  if (call.is_call("class_pool", 2)) return class_pool(call, products);
  if (call.is_call("embed_tokens", 2)) return embed_tokens(call);
  if (call.is_call("token_mean", 3))
    return make_token_mean(channels_of(call[0]), call[1].integer(0, INT32_MAX), call[2].integer(1, INT32_MAX));

  if (call.is_call("group_norm_relu", 4)) return group_norm_relu(call);
  if (call.is_call("activate", 2)) return make_activate(channels_of(call[0]), activation_of(call[1]));
  if (call.is_call("add_positions", 1)) return make_add_positions(table_of(call[0]));
  if (call.is_call("global_pool", 2))
    return make_global_pool(channels_of(call[0]), Pooling(call[1].choice({"avg", "max", "avgmax"})));
  if (call.is_call("max_pool", 2)) return make_max_pool(channels_of(call[0]), call[1].integer(1, kLargestFilter));
  if (call.is_call("pixel_shuffle", 1)) return make_pixel_shuffle(channels_of(call[0]));
  if (call.is_call("enlarge", 1)) return make_enlarge(channels_of(call[0]));
  call.reject("a step");
}

}  // namespace normvit::model
