// The MLP branch. Its hidden layer is made and used a slice at a time, so that it never leaves the core's cache.
#include "steps/steps.h"

namespace normvit::steps {
namespace {

struct Mlp : Step {
  const Norm norm;
  const std::vector<MlpSlice> slices;
  const Activation activation;
  const PerChannel residual_scale;
  Index widest = 0;

  Mlp(const Norm& norm_, std::vector<MlpSlice> slices_, Activation activation_, PerChannel residual_scale_)
      : Step(norm_.channels), norm(norm_), slices(std::move(slices_)), activation(activation_),
        residual_scale(std::move(residual_scale_)) {
    require_fit(!slices.empty());
    for (const auto& [first, second] : slices) {
      require_fit(first->inputs == channels && first->outputs == second->inputs && second->outputs == channels);
      // The first slice quantizes the input for all of them.
      require_fit(first->largest_code >= slices[0].first->largest_code &&
                  first->arithmetic == slices[0].first->arithmetic);
      widest = std::max(widest, first->outputs);
    }
  }

  void run(int threads, Workspace& workspace, MapShape shape, const float* x, float* y) const override {
    const Normalizer normalizer(threads, workspace, norm, shape, x);
    for_blocks(threads, workspace, shape, {channels, widest}, [&](const Block& block) {
      const Input normalized = normalizer.input(block, *slices[0].first);
      const Index start = block.first_pixel * channels;
      Output sum{Map::rows(y + start, channels), x + start, residual_scale.data()};
      for (std::size_t i = 0; i < slices.size(); ++i) {
        const Linear &first = *slices[i].first, &second = *slices[i].second;
        multiply(block.threads, first, normalized, {.to = block.second.map(), .activation = activation}, &second);
        const Input hidden = block.second.input(block.threads, second, block.pixels);
        multiply(block.threads, second, hidden, sum, slices[(i + 1) % slices.size()].first.get());
        sum.residual = y + start, sum.residual_scale = nullptr;
      }
    });
  }
};

}  // namespace

SharedStep make_mlp(const Norm& norm, std::vector<MlpSlice> slices, Activation activation, PerChannel residual_scale) {
  return std::make_shared<Mlp>(norm, std::move(slices), activation, std::move(residual_scale));
}

}  // namespace normvit::steps
