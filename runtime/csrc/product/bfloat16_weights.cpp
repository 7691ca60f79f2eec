// Rounds a float32 layer's weights to bfloat16 as the layer is built, so that one file serves both precisions.
#include "product/linear.h"

namespace normvit::product {

std::shared_ptr<const Linear> in_bfloat16(const Linear& layer) {
  const auto weights = std::make_shared<Buffer<float>>();
  const std::shared_ptr<Linear> rounded(new Linear{Arithmetic::kBFloat16, layer.inputs, layer.outputs},
                                        [weights](Linear* unused) { delete unused; });
  float* to = weights->reserve(whole_panels(layer.outputs) * rounded->depth());
  rounded->weight = reinterpret_cast<const unsigned char*>(to), rounded->bias = layer.bias;
  const float* panel = reinterpret_cast<const float*>(layer.weight);
  for (Index output = 0; output < layer.outputs; output += kPanel, panel += layer.inputs * kPanel)
    for (Index input = 0; input < layer.inputs; input += 2)
      for (Index lane = 0; lane < kPanel; lane += kLanes, to += kLanes) {
        const float* row = panel + input * kPanel + lane;
        store(to, BFloat16Pairs::pack_columns(row, input + 1 < layer.inputs ? row + kPanel : nullptr, kLanes));
      }
  return rounded;
}

}  // namespace normvit::product
