// A linear layer in training, whose weight changes at every step, and so is packed anew for each product.
#include "parallel.h"
#include "product/linear.h"
#include "tensor.h"

namespace normvit {
namespace {

using product::kPanel;

// About this many values of x stay in cache while every weight passes over them.
constexpr Index kBlockValues = 64 * 1024;
// Up to this many weights stay in cache instead, and short blocks write y nearly in order.
constexpr Index kFewWeights = 64 * 1024, kShortBlockRows = 12;

// From (outputs, inputs) with any strides, to (panels, inputs, kPanel).
void pack(int threads, const float* weight, Index outputs, Index inputs, Index output_stride, Index input_stride,
          float* packed) {
  parallel_for(threads, ceil_div(outputs, kPanel), [=](Index panel, int) {
    const Index count = std::min(kPanel, outputs - panel * kPanel);
    for (Index input = 0; input < inputs; ++input) {
      const float* from = weight + panel * kPanel * output_stride + input * input_stride;
      float* to = packed + (panel * inputs + input) * kPanel;
      if (count == kPanel && output_stride == 1) {
        std::memcpy(to, from, kPanel * sizeof(float));
      } else {
        for (Index output = 0; output < count; ++output) to[output] = from[output * output_stride];
        std::fill(to + count, to + kPanel, 0.0f);
      }
    }
  });
}

// y = x @ weight^T + bias, with x (rows, inputs). `weight` is (outputs, inputs), and may be a transposed view.
void linear(int threads, const Tensor& input, const Tensor& weight, const MaybeTensor& bias, const Tensor& output) {
  const Index rows = shape_of(input, "x", 2)[0], inputs = input.shape(1), outputs = shape_of(weight, "weight", 2)[0];
  const float* x = data<float>(input, "x", {rows, inputs});
  const float* unpacked = data<float>(weight, "weight", {outputs, inputs}, 2);
  const auto y = product::Map::rows(data<float>(output, "y", {rows, outputs}), outputs);
  const Scratch<float> packed(1, product::whole_panels(outputs) * inputs);
  product::Linear layer{product::Arithmetic::kFloat, inputs, outputs, reinterpret_cast<unsigned char*>(packed[0])};
  float* padded_bias = layer.bias.reserve(product::whole_panels(outputs));
  if (bias) std::copy_n(data<float>(bias, "bias", {outputs}), outputs, padded_bias);
  pack(threads, unpacked, outputs, inputs, weight.stride(0), weight.stride(1), packed[0]);

  const Index block_rows =
      inputs * outputs <= kFewWeights ? kShortBlockRows : std::clamp<Index>(kBlockValues / inputs, 72, 240);
  const auto multiply = [&](int team, Index first, Index end) {
    const product::Input block{reinterpret_cast<const unsigned char*>(x + first * inputs), end - first, inputs * 4};
    product::multiply(team, layer, block, {y.from(first)});
  };
  // Too few rows to share: the threads split the outputs instead.
  if (2 * rows < threads * block_rows) return multiply(threads, 0, rows);
  const Index blocks = std::min(rows, ceil_div(rows, threads * block_rows) * threads);
  parallel_for(threads, blocks, [&](Index i, int) { multiply(1, i * rows / blocks, (i + 1) * rows / blocks); });
}

}  // namespace

void bind_linear(nb::module_& m) { m.def("linear", linear, WithoutGil()); }

}  // namespace normvit
