// Builds the parts of steps from the calls that describe them. Each throws std::invalid_argument at a wrong size.
#pragma once

#include "model/value.h"
#include "steps/steps.h"

namespace normvit::model {

// The most channels of a map, and the longest side of a filter.
constexpr Index kMostChannels = 1 << 20, kLargestFilter = 255;

// The instructions that layers multiply with.
struct Products {
  // Whether int8 layers use the dot-product instructions.
  bool dot = has_int8_dot();
  // Whether float32 layers round their weights and inputs to bfloat16.
  bool bfloat16 = false;
};

steps::PerChannel build_per_channel(const Value& tensor, Index channels);
// The layer reads its packed weights where they lie, unless it rounds them to bfloat16.
steps::Layer build_linear(const Value& call, Products products);
steps::Norm build_norm(const Value& call);
steps::Filter build_filter(const Value& call);

template <class T>
Value::Shape packed_shape(Index outputs, Index inputs) {
  using namespace product;
  return {ceil_div(outputs, kPanel), ceil_div(inputs, kGroupOf<T>), kPanel, kGroupOf<T>};
}

}  // namespace normvit::model
