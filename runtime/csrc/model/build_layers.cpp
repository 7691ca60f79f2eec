#include "model/build_layers.h"

namespace normvit::model {

using namespace steps;

namespace {

template <class T>
std::shared_ptr<Linear> linear_over(const Value& packed, Index inputs, const Value& bias, Arithmetic arithmetic) {
  const std::shared_ptr<Linear> layer(new Linear{}, [weights = packed.data](Linear* unused) { delete unused; });
  layer->arithmetic = arithmetic, layer->inputs = inputs, layer->outputs = bias.shape(1)[0];
  layer->weight = reinterpret_cast<const unsigned char*>(packed.values<T>(packed_shape<T>(layer->outputs, inputs)));
  layer->bias = build_per_channel(bias, layer->outputs);
  return layer;
}

// The float32 layer that an int8 one stands for, for a build without int8 instructions.
Layer dequantized(const Linear& int8) {
  const auto weights = std::make_shared<Buffer<float>>();
  float* to = weights->reserve(whole_panels(int8.outputs) * int8.inputs);
  const std::shared_ptr<Linear> layer(new Linear{}, [weights](Linear* unused) { delete unused; });
  layer->arithmetic = Arithmetic::kFloat32, layer->inputs = int8.inputs, layer->outputs = int8.outputs;
  layer->weight = reinterpret_cast<const unsigned char*>(to), layer->bias = int8.bias;
  for (Index panel = 0; panel < int8.outputs; panel += kPanel) {
    const auto* codes = reinterpret_cast<const std::int8_t*>(int8.weight) + panel / kPanel * int8.panel_bytes();
    for (Index input = 0; input < int8.inputs; ++input)
      for (Index i = 0; i < kPanel; ++i) {
        const float weight = codes[(input / kInt8Group * kPanel + i) * kInt8Group + input % kInt8Group] *
                             int8.weight_scale.data()[panel + i];
        *to++ = weight * int8.input_scale.data()[input];
        layer->bias.data()[panel + i] += weight * int8.input_shift.data()[input];
      }
  }
  return layer;
}

}  // namespace

PerChannel build_per_channel(const Value& tensor, Index channels) {
  expect(channels <= kMostChannels, "a layer has too many channels");
  return per_channel(tensor.values<float>({channels}), channels);
}

Layer build_linear(const Value& call, Products products) {
  if (call.is_call("float_linear", 2)) {
    expect(has_bfloat16() || !products.bfloat16, "this CPU lacks the bfloat16 instructions that were asked for");
    const Layer layer = linear_over<float>(call[0], call[0].shape(4)[1], call[1], Arithmetic::kFloat32);
    return products.bfloat16 ? in_bfloat16(*layer) : layer;
  }
  if (!call.is_call("int8_linear", 5)) call.reject("a linear layer");
  const Index inputs = call[3].shape(1)[0];
  expect(inputs <= kMostInt8Inputs, "a layer has too many inputs for 32-bit sums");
  expect(has_int8_dot() || !products.dot, "this CPU lacks the int8 instructions that were asked for");
  const auto layer =
      linear_over<std::int8_t>(call[0], inputs, call[1], products.dot ? Arithmetic::kInt8Dot : Arithmetic::kInt8Pairs);
  layer->weight_scale = build_per_channel(call[2], layer->outputs);
  layer->input_scale = build_per_channel(call[3], inputs);
  layer->input_shift = build_per_channel(call[4], inputs);
  if (!kHasInt8) return dequantized(*layer);
  layer->inspect_int8_weights();
  return layer;
}

Norm build_norm(const Value& call) {
  if (call.is_call("layer_norm", 3)) {
    const Index channels = call[0].shape(1)[0];
    return {channels, (float)call[2].number(), 0, build_per_channel(call[0], channels),
            build_per_channel(call[1], channels)};
  }
  if (!call.is_call("multi_view_norm", 6)) call.reject("a norm");
  Norm norm = build_norm(call[0]);
  norm.instance_gain = build_per_channel(call[1], norm.channels);
  norm.instance_eps = call[2].number();
  norm.batch_gain = build_per_channel(call[3], norm.channels);
  norm.batch_mean = build_per_channel(call[4], norm.channels);
  if (!call[5].is_none()) norm.inverse_limit = build_per_channel(call[5], norm.channels);
  // Zeros mean no limit.
  norm.inverse_limit.reserve(whole_panels(norm.channels));
  return norm;
}

Filter build_filter(const Value& call) {
  if (!call.is_call("filter", 1)) call.reject("a filter");
  const Value::Shape& shape = call[0].shape(3);
  expect(shape[1] % 2 && shape[2] % 2, "a filter has the wrong shape: its sides must be odd");
  expect(std::max(shape[1], shape[2]) <= kLargestFilter, "a filter is too large");
  return Filter(call[0].values<float>(shape), shape[0], shape[1], shape[2]);
}

}  // namespace normvit::model
