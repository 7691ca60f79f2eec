// What the int8 products need to know about a layer's weights, worked out once as the layer is built.
#include <cstdlib>

#include "product/linear.h"

namespace normvit::product {
namespace {

// The bytes of one term of one panel.
constexpr Index kTermBytes = kPanel * kInt8Group;

// Divides the runs in kRunTerms terms of a panel, and writes their factors. Returns whether nothing was lost.
bool divide_runs(std::int8_t* terms, std::int8_t* factors) {
  std::int16_t positive[kTermBytes] = {}, negative[kTermBytes] = {};
  for (Index term = 0; term < kRunTerms; ++term)
    for (Index i = 0; i < kTermBytes; ++i) {
      const std::int16_t value = terms[term * kTermBytes + i];
      positive[i] += value > 0 ? value : 0, negative[i] -= value < 0 ? value : 0;
    }
  for (Index run = 0; run < kTermBytes / 2; ++run) {
    const int sum = std::max(positive[2 * run] + positive[2 * run + 1], negative[2 * run] + negative[2 * run + 1]);
    const int factor = factors[run] = sum <= kLargestRunSum ? 1 : sum <= 2 * kLargestRunSum ? 2 : 4;
    for (Index i = 0; factor > 1 && i < 2 * kRunTerms; ++i) {
      std::int8_t& value = terms[i / 2 * kTermBytes + 2 * run + i % 2];
      if (value % factor) return false;
      value /= factor;
    }
  }
  return true;
}

// Terms after the last whole run are left as they are.
void prepare_runs(Linear& layer) {
  const Index panels = ceil_div(layer.outputs, kPanel), runs = layer.depth() / kRunTerms;
  Buffer<std::int8_t> weight, factors;
  std::memcpy(weight.reserve(panels * layer.panel_bytes()), layer.weight, panels * layer.panel_bytes());
  std::int8_t* factor = factors.reserve(panels * runs * kTermBytes / 2);
  for (Index panel = 0; panel < panels; ++panel)
    for (Index run = 0; run < runs; ++run, factor += kTermBytes / 2)
      if (!divide_runs(weight.data() + panel * layer.panel_bytes() + run * kRunTerms * kTermBytes, factor)) return;
  layer.run_weight = std::move(weight), layer.run_factors = std::move(factors);
}

}  // namespace

void Linear::inspect_int8_weights() {
  const auto* values = reinterpret_cast<const std::int8_t*>(weight);
  std::int32_t* sums = negated_sums.reserve(whole_panels(outputs));
  int largest = 0;
  for (Index panel = 0; panel < ceil_div(outputs, kPanel); ++panel) {
    std::int32_t by_byte[kTermBytes] = {};
    for (Index left = depth(); left > 0; --left, values += kTermBytes)
      for (Index i = 0; i < kTermBytes; ++i) by_byte[i] += values[i], largest = std::max(largest, std::abs(values[i]));
    for (Index i = 0; i < kTermBytes; ++i) sums[panel * kPanel + i / kInt8Group] -= by_byte[i];
  }
  // Weights that are too large for Int8Pairs still run on it, with tokens of 7 bits.
  largest_code = arithmetic == Arithmetic::kInt8Dot || largest <= kLargestPairedWeight ? 255 : 127;
  if (kHasInt8Runs && arithmetic == Arithmetic::kInt8Pairs && largest <= kLargestPairedWeight) prepare_runs(*this);
}

}  // namespace normvit::product
