// GroupNorm followed by ReLU, and an activation alone.
#include <cmath>

#include "steps/map_steps.h"

namespace normvit::steps {
namespace {

struct GroupNormRelu : Step {
  const Index group_size, padded;
  const PerChannel gain, bias;
  const float eps;

  GroupNormRelu(Index channels_, Index groups, PerChannel gain_, PerChannel bias_, float eps_)
      : Step(channels_), group_size(channels / groups), padded(whole_panels(channels)), gain(std::move(gain_)),
        bias(std::move(bias_)), eps(eps_) {}

  // Writes (2, padded): each channel's mean over a line, and its sum of squared deviations.
  void line_moments(const float* line, Index width, float* moments) const {
    for_vectors(channels, [&](Index c, auto lanes) {
      Vec sum{}, squares{};
      for (Index x = 0; x < width; ++x) sum += load(line + x * channels + c, lanes);
      const Vec mean = sum / (float)width;
      for (Index x = 0; x < width; ++x) {
        const Vec deviation = load(line + x * channels + c, lanes) - mean;
        squares += deviation * deviation;
      }
      store(moments + c, mean), store(moments + padded + c, squares);
    });
  }

  // Pools one image's (height, 2, padded) moments into the (2, padded) mean and scale of each channel.
  void image_view(MapShape shape, const float* moments, float* view) const {
    const auto sum_over_group = [&](Index first, auto term) {
      double sum = 0;
      for (Index y = 0; y < shape.height; ++y)
        for (Index c = first; c < first + group_size; ++c) sum += term(moments + 2 * y * padded + c);
      return sum / (shape.height * group_size);
    };
    for (Index first = 0; first < channels; first += group_size) {
      const double mean = sum_over_group(first, [](const float* line) { return *line; });
      const double variance = sum_over_group(
          first, [&](const float* line) { return (*line - mean) * (*line - mean) + line[padded] / shape.width; });
      for (Index c = first; c < first + group_size; ++c)
        view[c] = mean, view[padded + c] = gain.data()[c] / std::sqrt(variance + eps);
    }
  }

  void run(int threads, Workspace& workspace, MapShape shape, const float* x, float* y) const override {
    const Index line_size = shape.width * channels;
    float* moments = workspace.line_moments.reserve(shape.lines() * 2 * padded);
    float* views = workspace.instance_view.reserve(shape.images * 2 * padded);
    parallel_for(threads, shape.lines(), [&](Index line, int) {
      line_moments(x + line * line_size, shape.width, moments + line * 2 * padded);
    });
    for (Index image = 0; image < shape.images; ++image)
      image_view(shape, moments + image * shape.height * 2 * padded, views + image * 2 * padded);
    parallel_for(threads, shape.lines(), [&](Index line, int) {
      const float *mean = views + line / shape.height * 2 * padded, *scale = mean + padded, *shift = bias.data();
      for (Index at = line * line_size; at < (line + 1) * line_size; at += channels)
        for_vectors(channels, [=](Index c, auto lanes) {
          store(y + at + c, relu((load(x + at + c, lanes) - load(mean + c)) * load(scale + c) + load(shift + c)),
                lanes);
        });
    });
  }
};

struct Activate : Step {
  const Activation activation;

  Activate(Index channels_, Activation activation_) : Step(channels_), activation(activation_) {}
  void run(int threads, Workspace&, MapShape shape, const float* x, float* y) const override {
    const Index size = shape.width * channels;
    parallel_for(threads, shape.lines(), [&](Index line, int) {
      for_vectors(size, [&](Index i, auto lanes) {
        store(y + line * size + i, activate(load(x + line * size + i, lanes), activation), lanes);
      });
    });
  }
};

}  // namespace

SharedStep make_group_norm_relu(Index channels, Index groups, PerChannel gain, PerChannel bias, float eps) {
  require_fit(groups > 0 && channels % groups == 0);
  return std::make_shared<GroupNormRelu>(channels, groups, std::move(gain), std::move(bias), eps);
}

SharedStep make_activate(Index channels, Activation activation) {
  return std::make_shared<Activate>(channels, activation);
}

}  // namespace normvit::steps
