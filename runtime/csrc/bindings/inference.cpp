// The `inference` submodule. Tensors are checked here, as the steps are built; the steps see only pointers.
#include "bindings/tensor.h"
#include "steps/sequence.h"

namespace normvit::steps {

// A C++ object as Python holds it. Each build gets its own types, as several builds may share a process.
template <class T, class = struct NORMVIT_MODULE>
struct Handle {
  T value;
};

namespace {

using LayerHandle = Handle<Layer>;
using NormHandle = Handle<Norm>;
using FilterHandle = Handle<Filter>;
using StepHandle = Handle<SharedStep>;

PerChannel per_channel(const Tensor& tensor, const char* name, Index channels) {
  return product::per_channel(data<float>(tensor, name, {channels}), channels);
}

template <class T>
Shape packed_shape_of(Index outputs, Index inputs) {
  return {ceil_div(outputs, kPanel), ceil_div(inputs, kGroupOf<T>), kPanel, kGroupOf<T>};
}

// The shape that an (outputs, inputs) weight takes when packed.
Shape packed_shape(const Tensor& weight) {
  const Shape shape = shape_of(weight, "weight", 2);
  return (holds<float>(weight) ? packed_shape_of<float> : packed_shape_of<std::int8_t>)(shape[0], shape[1]);
}

template <class T>
void pack_as(const Tensor& weight, const Tensor& packed) {
  const Shape shape = shape_of(weight, "weight", 2);
  const T* from = data<T>(weight, "weight", shape);
  pack_weight(from, shape[0], shape[1], data<T>(packed, "packed", packed_shape_of<T>(shape[0], shape[1])));
}

void pack(const Tensor& weight, const Tensor& packed) {
  (holds<float>(weight) ? pack_as<float> : pack_as<std::int8_t>)(weight, packed);
}

// The layer reads the packed tensor where it lies, and keeps it alive.
template <class T>
std::shared_ptr<Linear> linear_over(const Tensor& packed, Index inputs, const Tensor& bias, Arithmetic arithmetic) {
  const std::shared_ptr<Linear> layer(new Linear{}, [packed](Linear* unused) { delete unused; });
  layer->arithmetic = arithmetic, layer->inputs = inputs, layer->outputs = shape_of(bias, "bias", 1)[0];
  layer->weight =
      reinterpret_cast<unsigned char*>(data<T>(packed, "packed", packed_shape_of<T>(layer->outputs, inputs)));
  layer->bias = per_channel(bias, "bias", layer->outputs);
  return layer;
}

LayerHandle float_linear(const Tensor& packed, const Tensor& bias) {
  return {linear_over<float>(packed, shape_of(packed, "packed", 4)[1], bias, Arithmetic::kFloat32)};
}

LayerHandle int8_linear(const Tensor& packed, const Tensor& bias, const Tensor& weight_scale, const Tensor& input_scale,
                        const Tensor& input_shift, bool dot) {
  const Index inputs = shape_of(input_scale, "input_scale", 1)[0];
  require(kHasInt8 && (has_int8_dot() || !dot), "this CPU", "lacks the int8 instructions that were asked for");
  require(inputs <= kMostInt8Inputs, "the layer", "has too many inputs for 32-bit sums");
  const auto layer =
      linear_over<std::int8_t>(packed, inputs, bias, dot ? Arithmetic::kInt8Dot : Arithmetic::kInt8Pairs);
  layer->weight_scale = per_channel(weight_scale, "weight_scale", layer->outputs);
  layer->input_scale = per_channel(input_scale, "input_scale", inputs);
  layer->input_shift = per_channel(input_shift, "input_shift", inputs);
  layer->inspect_int8_weights();
  return {layer};
}

NormHandle layer_norm(const Tensor& gain, const Tensor& bias, float eps) {
  const Index channels = shape_of(gain, "gain", 1)[0];
  return {{channels, eps, 0, per_channel(gain, "gain", channels), per_channel(bias, "bias", channels)}};
}

NormHandle multi_view_norm(const NormHandle& layer_view, const Tensor& instance_gain, float instance_eps,
                           const Tensor& batch_gain, const Tensor& batch_mean, const MaybeTensor& inverse_limit) {
  Norm norm = layer_view.value;
  norm.instance_eps = instance_eps;
  norm.instance_gain = per_channel(instance_gain, "instance_gain", norm.channels);
  norm.batch_gain = per_channel(batch_gain, "batch_gain", norm.channels);
  norm.batch_mean = per_channel(batch_mean, "batch_mean", norm.channels);
  if (inverse_limit) norm.inverse_limit = per_channel(*inverse_limit, "inverse_limit", norm.channels);
  norm.inverse_limit.reserve(whole_panels(norm.channels));
  return {norm};
}

// From (channels, rows, columns).
FilterHandle filter(const Tensor& taps) {
  const Shape shape = shape_of(taps, "taps", 3);
  const float* from = data<float>(taps, "taps", shape);
  require(shape[1] % 2 && shape[2] % 2, "taps", "has the wrong shape: a filter's sides are odd");
  return {Filter(from, shape[0], shape[1], shape[2])};
}

template <class T>
std::vector<T> values_of(const std::vector<Handle<T>>& handles) {
  std::vector<T> values;
  for (const Handle<T>& handle : handles) values.push_back(handle.value);
  return values;
}

StepHandle conv(const std::vector<LayerHandle>& parts, Index size, Index stride, Index padding,
                const std::string& activation) {
  return {make_conv(values_of(parts), size, stride, padding, activation_named(activation))};
}

StepHandle mlp(const NormHandle& norm, const std::vector<std::pair<LayerHandle, LayerHandle>>& layers,
               const std::string& activation, const Tensor& residual_scale) {
  std::vector<MlpSlice> slices;
  for (const auto& [first, second] : layers) slices.emplace_back(first.value, second.value);
  return {make_mlp(norm.value, slices, activation_named(activation),
                   per_channel(residual_scale, "residual_scale", norm.value.channels))};
}

StepHandle token_mixer(const NormHandle& norm, const LayerHandle& widen, float shift,
                       const std::vector<std::vector<FilterHandle>>& filters, const LayerHandle& narrow,
                       const Tensor& residual_scale) {
  std::vector<FilterGroup> groups;
  for (const auto& group : filters) {
    require_fit(group.size() == 1 || group.size() == 2);
    groups.emplace_back(group[0].value, group.size() == 2 ? std::optional(group[1].value) : std::nullopt);
  }
  return {make_token_mixer(norm.value, widen.value, shift, groups, narrow.value,
                           per_channel(residual_scale, "residual_scale", norm.value.channels))};
}

StepHandle local_convs(const NormHandle& norm, const FilterHandle& first, const Tensor& first_bias, const Tensor& scale,
                       const Tensor& shift, const FilterHandle& second, const Tensor& second_bias) {
  const Index channels = norm.value.channels;
  return {make_local_convs(norm.value, {first.value, second.value, per_channel(first_bias, "first_bias", channels),
                                        per_channel(scale, "scale", channels), per_channel(shift, "shift", channels),
                                        per_channel(second_bias, "second_bias", channels)})};
}

using AttentionHandle = Handle<AttentionWeights>;

StepHandle class_pool(const Tensor& token, const std::vector<Handle<ClassBlock>>& blocks) {
  require_fit(!blocks.empty());
  return {make_class_pool(per_channel(token, "token", blocks[0].value.attention.norm.channels), values_of(blocks))};
}

StepHandle embed_tokens(const Tensor& table, Index prefix) {
  const Shape shape = shape_of(table, "table", 2);
  const float* from = data<float>(table, "table", shape);
  return {make_embed_tokens({from, from + table.size()}, shape[1], prefix)};
}

Shape output_shape(const Handle<Sequence>& sequence, const std::array<Index, 4>& input) {
  const MapShape shape = sequence.value.output_shape({input[0], input[1], input[2], input[3]});
  return {shape.images, shape.height, shape.width, shape.channels};
}

// x and y are (images, height, width, channels).
void run(const Handle<Sequence>& sequence, int threads, Handle<Workspace>& workspace, const Tensor& x,
         const Tensor& y) {
  const Shape in = shape_of(x, "x", 4);
  const float* from = data<float>(x, "x", in);
  float* to = data<float>(y, "y", output_shape(sequence, {in[0], in[1], in[2], in[3]}));
  sequence.value.run(usable_threads(threads, threads), workspace.value, {in[0], in[1], in[2], in[3]}, from, to);
}

const Bindings bindings([](nb::module_& parent) {
  // A model in a global variable outlives the module, which is no leak.
  nb::set_leak_warnings(false);
  nb::module_ m = parent.def_submodule("inference");
  m.attr("panel") = kPanel;
  m.attr("has_int8") = kHasInt8;
  m.attr("has_vnni") = has_int8_dot();
  m.attr("largest_weight_without_vnni") = kLargestPairedWeight;
  nb::class_<LayerHandle>(m, "Linear");
  nb::class_<NormHandle>(m, "Norm");
  nb::class_<FilterHandle>(m, "Filter");
  nb::class_<AttentionHandle>(m, "AttentionWeights");
  nb::class_<Handle<ClassBlock>>(m, "ClassBlock");
  nb::class_<StepHandle>(m, "Step");
  nb::class_<Handle<Workspace>>(m, "Workspace").def(nb::init<>());
  nb::class_<Handle<Sequence>>(m, "Sequence").def("output_shape", output_shape).def("run", run, WithoutGil());

  m.def("packed_shape", packed_shape);
  m.def("pack", pack, WithoutGil());
  m.def("float_linear", float_linear);
  m.def("int8_linear", int8_linear);
  m.def("layer_norm", layer_norm);
  m.def("multi_view_norm", multi_view_norm, nb::arg(), nb::arg(), nb::arg(), nb::arg(), nb::arg(),
        nb::arg("inverse_limit") = nb::none());
  m.def("filter", filter);
  m.def("attention_weights", [](const NormHandle& norm, const LayerHandle& qkv, const LayerHandle& projection,
                                Index heads, const std::string& kind) {
    return AttentionHandle{{norm.value, qkv.value, projection.value, heads, attention_kind_named(kind)}};
  });
  m.def("class_block",
        [](const AttentionHandle& attention, const LayerHandle& patch_keys_values, const StepHandle& mlp) {
          return Handle<ClassBlock>{{attention.value, patch_keys_values.value, mlp.value}};
        });

  m.def("normalize", [](const NormHandle& norm) { return StepHandle{make_normalize(norm.value)}; });
  m.def("conv", conv);
  m.def("mlp", mlp);
  m.def("token_mixer", token_mixer);
  m.def("local_convs", local_convs);
  m.def("attention", [](const AttentionHandle& weights) { return StepHandle{make_attention(weights.value)}; });
  m.def("class_pool", class_pool);
  m.def("embed_tokens", embed_tokens);
  m.def("token_mean",
        [](Index channels, Index first, Index count) { return StepHandle{make_token_mean(channels, first, count)}; });
  m.def("sequence", [](const std::vector<StepHandle>& steps) { return Handle<Sequence>{Sequence(values_of(steps))}; });
});

}  // namespace
}  // namespace normvit::steps
