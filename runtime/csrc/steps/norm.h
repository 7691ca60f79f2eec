// LayerNorm, or MVN with its running statistics:
// y = layer_gain * LayerNorm(x) + instance_gain * InstanceNorm(x) + batch_gain * (x - batch_mean) + bias.
// The batch view is scaled down where an image's root mean square deviation from batch_mean passes the limit.
#pragma once

#include "steps/step.h"

namespace normvit::steps {

struct Norm {
  Index channels;
  float layer_eps, instance_eps;
  PerChannel layer_gain, bias;
  // Empty for LayerNorm.
  PerChannel instance_gain, batch_gain, batch_mean, inverse_limit;
};

// Applies a norm to one map. It keeps that map's instance statistics in the workspace.
class Normalizer {
 public:
  Normalizer(int threads, Workspace& workspace, const Norm& norm, MapShape shape, const float* x);

  // Writes at most kTokensAtOnce pixels.
  void write(Index first_pixel, Index count, Map to) const;
  // Writes the block's pixels to the same pixels of `to`.
  void write(const Block& block, Map to) const;
  // Returns the block's normalized pixels as input to `layer`. They are held in block.first.
  Input input(const Block& block, const Linear& layer) const;

 private:
  template <class Width>
  void write(Width channels, Index first_pixel, Index count, Map to) const;

  const Norm& norm_;
  MapShape shape_;
  const float* x_;
  // (images, 3, whole panels): the batch and instance views together are (x - mean) * scale + shift.
  const float* instance_view_ = nullptr;
};

}  // namespace normvit::steps
