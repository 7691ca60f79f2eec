// The `inference` submodule, which builds and runs the steps of `normvit.optimize`.
#include "bindings/tensor.h"
#include "model/build_steps.h"
#include "steps/sequence.h"

namespace normvit::steps {

// A C++ object as Python holds it. Each build gets its own types, as several builds may share a process.
template <class T, class = struct NORMVIT_MODULE>
struct Handle {
  T value;
};

namespace {

using model::Value;

// The shape that an (outputs, inputs) weight takes when packed.
Shape packed_shape(const Tensor& weight) {
  const Shape shape = shape_of(weight, "weight", 2);
  return (holds<float>(weight) ? model::packed_shape<float> : model::packed_shape<std::int8_t>)(shape[0], shape[1]);
}

template <class T>
void pack_as(const Tensor& weight, const Tensor& packed) {
  const Shape shape = shape_of(weight, "weight", 2);
  pack_weight(data<T>(weight, "weight", shape), shape[0], shape[1], data<T>(packed, "packed", packed_shape(weight)));
}

void pack(const Tensor& weight, const Tensor& packed) {
  (holds<float>(weight) ? pack_as<float> : pack_as<std::int8_t>)(weight, packed);
}

// The value reads the tensor where it lies, and keeps it alive.
Value tensor_value(const Tensor& tensor) {
  const Shape shape = shape_of(tensor);
  const bool is_float = holds<float>(tensor);
  const void* values =
      is_float ? (void*)data<float>(tensor, "a tensor", shape) : data<std::int8_t>(tensor, "a tensor", shape);
  return {
      .kind = is_float ? Value::kFloat32 : Value::kInt8, .sides = shape, .data = {values, [tensor](const void*) {}}};
}

// Converts a `Call` of inference/native.py, or one of its arguments.
Value value_of(nb::handle object) {
  if (object.is_none()) return {};
  if (PyLong_Check(object.ptr())) return {.kind = Value::kInteger, .whole = nb::cast<Index>(object)};
  if (PyFloat_Check(object.ptr())) return {.kind = Value::kNumber, .real = nb::cast<double>(object)};
  if (nb::isinstance<nb::str>(object)) return {.kind = Value::kText, .characters = nb::cast<std::string>(object)};
  if (nb::isinstance<nb::list>(object)) {
    Value list{.kind = Value::kList};
    for (nb::handle item : object) list.items.push_back(value_of(item));
    return list;
  }
  if (!nb::hasattr(object, "function")) return tensor_value(nb::cast<Tensor>(object));
  return {.kind = Value::kCall,
          .characters = nb::cast<std::string>(object.attr("function")),
          .items = value_of(object.attr("arguments")).items};
}

Handle<Sequence> sequence(const std::vector<Handle<SharedStep>>& handles) {
  std::vector<SharedStep> steps;
  for (const auto& handle : handles) steps.push_back(handle.value);
  return {Sequence(steps)};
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
  m.attr("has_bfloat16") = has_bfloat16();
  m.attr("largest_weight_without_vnni") = kLargestPairedWeight;
  nb::class_<Handle<SharedStep>>(m, "Step");
  nb::class_<Handle<Workspace>>(m, "Workspace").def(nb::init<>());
  nb::class_<Handle<Sequence>>(m, "Sequence").def("output_shape", output_shape).def("run", run, WithoutGil());

  m.def("packed_shape", packed_shape);
  m.def("pack", pack, WithoutGil());
  m.def("step", [](nb::handle call, bool dot, bool bfloat16) {
    return Handle<SharedStep>{model::build_step(value_of(call), {dot, bfloat16})};
  });
  m.def("sequence", sequence);
});

}  // namespace
}  // namespace normvit::steps
