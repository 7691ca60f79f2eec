// ViBid's local branch: a norm and two depthwise filters, each a phase, since a filter reads the lines of other blocks.
#include "steps/steps.h"

namespace normvit::steps {
namespace {

struct LocalConvs : Step {
  const Norm norm;
  const LocalConvWeights weights;

  LocalConvs(const Norm& norm_, LocalConvWeights weights_)
      : Step(norm_.channels), norm(norm_), weights(std::move(weights_)) {
    require_fit(weights.first.channels == channels && weights.second.channels == channels);
  }

  void run(int threads, Workspace& workspace, MapShape shape, const float* x, float* y) const override {
    // With an odd number, a pixel's panels do not crowd into one set of the cache.
    const Index pixels = shape.pixels() | 1, size = pixels * whole_panels(channels);
    const Map normalized = Map::planes(workspace.hidden[0].reserve(size), pixels);
    const Map hidden = Map::planes(workspace.hidden[1].reserve(size), pixels);
    // Calls body(block, channel, lanes) for every vector of channels of every block.
    const auto for_planes = [&](auto body) {
      for_blocks(threads, workspace, shape, {}, [&](const Block& block) {
        parallel_for(block.threads, ceil_div(channels, kPanel), [&](Index panel, int) {
          const Index first = panel * kPanel;
          for_vectors(std::min(kPanel, channels - first), [&](Index c, auto lanes) { body(block, first + c, lanes); });
        });
      });
    };
    const Normalizer normalizer(threads, workspace, norm, shape, x);
    for_blocks(threads, workspace, shape, {}, [&](const Block& block) { normalizer.write(block, normalized); });
    for_planes([&](const Block& block, Index c, auto) {
      const Vec bias = load(weights.first_bias.data() + c), scale = load(weights.scale.data() + c);
      const Vec shift = load(weights.shift.data() + c);
      float* own = hidden.at(block.first_pixel, c);
      filter_block(weights.first, c, normalized.at(0, c), shape, block, own, kPanel);
      for (Index pixel = 0; pixel < block.pixels; ++pixel) accumulate(own + pixel * kPanel, bias);
      gelu_of_column(own, block.pixels, kPanel, Full{}, [=](Vec value) { return value * scale + shift; });
    });
    for_planes([&](const Block& block, Index c, auto lanes) {
      const Vec bias = load(weights.second_bias.data() + c);
      float* own = normalized.at(block.first_pixel, c);
      filter_block(weights.second, c, hidden.at(0, c), shape, block, own, kPanel);
      const Index stride = channels, end = (block.first_pixel + block.pixels) * stride;
      const float* from = x + c;
      float* to = y + c;
      for (Index at = block.first_pixel * stride; at < end; at += stride, own += kPanel)
        store(to + at, load(from + at, lanes) + load(own) + bias, lanes);
    });
  }
};

}  // namespace

SharedStep make_local_convs(const Norm& norm, LocalConvWeights weights) {
  return std::make_shared<LocalConvs>(norm, std::move(weights));
}

}  // namespace normvit::steps
