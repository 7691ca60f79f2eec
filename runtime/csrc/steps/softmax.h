// Softmax attention, softmax(q k^T / sqrt(head_width)) v, between the linear layers of an attention step.
#pragma once

#include "steps/step.h"

namespace normvit::steps {

// Tokens that hold (heads, head_width) keys and then as many values. `keys` is the first token's.
struct KeysAndValues {
  const float* keys;
  Index token_stride, tokens_per_image;
};

// Tokens that start with (heads, head_width) queries.
struct Queries {
  float* values;
  Index token_stride, images, tokens_per_image, heads, head_width;
};

// Replaces each query with its result. It attends to its image's tokens in both sources, of which one may have none.
void attend_by_softmax(int threads, Workspace& workspace, Queries queries, std::array<KeysAndValues, 2> sources);

}  // namespace normvit::steps
