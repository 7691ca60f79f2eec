#include "steps/norm.h"

#include <cmath>

#include "steps/steps.h"

namespace normvit::steps {
namespace {

// Writes (2, whole panels): each channel's mean over a line, and its sum of squared deviations.
void line_moments(const float* line, Index width, Index channels, float* moments) {
  const Index padded = whole_panels(channels);
  for_vectors(channels, [&](Index c, auto lanes) {
    // Measuring from the first pixel keeps a large mean from cancelling the variance.
    const Vec origin = load(line + c, lanes);
    Vec sum{}, squares{};
    for (Index x = 1; x < width; ++x) {
      const Vec deviation = load(line + x * channels + c, lanes) - origin;
      sum += deviation, squares += deviation * deviation;
    }
    const Vec mean = sum * (1.0f / width);
    store(moments + c, origin + mean);
    store(moments + padded + c, relu(squares - sum * mean));
  });
}

// Pools one image's (height, 2, whole panels) moments into its (3, whole panels) mean, scale and shift.
void instance_view(const Norm& norm, MapShape shape, const float* moments, float* view) {
  const Index padded = whole_panels(norm.channels);
  for (Index c = 0; c < norm.channels; c += kLanes) {
    const Vec origin = load(moments + c);
    Vec sum{}, within{}, between{};
    for (Index y = 0; y < shape.height; ++y) sum += load(moments + 2 * y * padded + c) - origin;
    const Vec mean = origin + sum / (float)shape.height;
    for (Index y = 0; y < shape.height; ++y) {
      const Vec deviation = load(moments + 2 * y * padded + c) - mean;
      between += deviation * deviation, within += load(moments + (2 * y + 1) * padded + c);
    }
    const Vec variance = between / (float)shape.height + within / (float)shape.area();
    const Vec offset = mean - load(norm.batch_mean.data() + c);
    const Vec excess = square_root(variance + offset * offset) * load(norm.inverse_limit.data() + c);
    const Vec batch_gain = load(norm.batch_gain.data() + c) / maximum(excess, splat(1));
    store(view + c, mean);
    store(view + padded + c,
          batch_gain + load(norm.instance_gain.data() + c) / square_root(variance + norm.instance_eps));
    store(view + 2 * padded + c, offset * batch_gain + load(norm.bias.data() + c));
  }
}

struct Normalize : Step {
  const Norm norm;

  explicit Normalize(const Norm& norm_) : Step(norm_.channels), norm(norm_) {}
  void run(int threads, Workspace& workspace, MapShape shape, const float* x, float* y) const override {
    const Normalizer normalizer(threads, workspace, norm, shape, x);
    for_blocks(threads, workspace, shape, {},
               [&](const Block& block) { normalizer.write(block, Map::rows(y, channels)); });
  }
};

}  // namespace

Normalizer::Normalizer(int threads, Workspace& workspace, const Norm& norm, MapShape shape, const float* x)
    : norm_(norm), shape_(shape), x_(x) {
  if (norm.instance_gain.empty()) return;
  const Index padded = whole_panels(shape.channels), line_size = shape.width * shape.channels;
  float* moments = workspace.line_moments.reserve(shape.lines() * 2 * padded);
  float* views = workspace.instance_view.reserve(shape.images * 3 * padded);
  parallel_for(threads, shape.lines(), [&](Index line, int) {
    line_moments(x + line * line_size, shape.width, shape.channels, moments + line * 2 * padded);
  });
  parallel_for(threads, shape.images, [&](Index image, int) {
    instance_view(norm, shape, moments + image * shape.height * 2 * padded, views + image * 3 * padded);
  });
  instance_view_ = views;
}

void Normalizer::write(Index first_pixel, Index count, Map to) const {
  const Index channels = shape_.channels, padded = whole_panels(channels), area = shape_.area();
  const float *x = x_ + first_pixel * channels, *gain = norm_.layer_gain.data(), *bias = norm_.bias.data();
  const float share = 1.0f / channels;
  float means[kTokensAtOnce], inverse_deviations[kTokensAtOnce];
  for (Index t = 0; t < count; ++t) {
    Vec sum{};
    for_vectors(channels, [&](Index c, auto lanes) { sum += load(x + t * channels + c, lanes); });
    means[t] = sum_lanes(sum) * share;
  }
  for (Index t = 0; t < count; ++t) {
    Vec squares{};
    for_vectors(channels, [&](Index c, auto lanes) {
      const Vec deviation = zero_unused(load(x + t * channels + c, lanes) - means[t], lanes);
      squares += deviation * deviation;
    });
    inverse_deviations[t] = 1 / std::sqrt(sum_lanes(squares) * share + norm_.layer_eps);
  }
  for (Index t = 0, image = first_pixel / area; t < count; ++t) {
    image += first_pixel + t == (image + 1) * area;
    const float *token = x + t * channels, mean = means[t], inverse_deviation = inverse_deviations[t];
    const float* view = instance_view_ ? instance_view_ + image * 3 * padded : nullptr;
    for_vectors(channels, [=](Index c, auto lanes) {
      const Vec v = load(token + c, lanes);
      const Vec rest =
          view ? (v - load(view + c)) * load(view + padded + c) + load(view + 2 * padded + c) : load(bias + c);
      store(to.at(t, c), (v - mean) * inverse_deviation * load(gain + c) + rest, lanes);
    });
  }
}

void Normalizer::write(const Block& block, Map to) const {
  parallel_for(block.threads, ceil_div(block.pixels, kTokensAtOnce), [&](Index i, int) {
    const Index first = block.first_pixel + i * kTokensAtOnce;
    write(first, std::min(kTokensAtOnce, block.pixels - i * kTokensAtOnce), to.from(first));
  });
}

Input Normalizer::input(const Block& block, const Linear& layer) const {
  return block.first.produce(block.threads, layer, block.pixels,
                             [&](Index first, Index count, Map to) { write(block.first_pixel + first, count, to); });
}

SharedStep make_normalize(const Norm& norm) { return std::make_shared<Normalize>(norm); }

}  // namespace normvit::steps
