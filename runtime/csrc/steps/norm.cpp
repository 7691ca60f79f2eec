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
    Vec sums[4] = {}, all_squares[4] = {};
    for_row_groups(0, width, [&]<int R>(Index x, Constant<R>) NORMVIT_INLINE_LAMBDA {
      NORMVIT_EACH_ROW {
        const Vec deviation = load(line + (x + r) * channels + c, lanes) - origin;
        sums[r] += deviation, all_squares[r] += deviation * deviation;
      }
    });
    const Vec sum = (sums[0] + sums[1]) + (sums[2] + sums[3]);
    const Vec squares = (all_squares[0] + all_squares[1]) + (all_squares[2] + all_squares[3]);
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

// Writes each token's mean over its channels, and the inverse of its deviation, in whole vectors.
NORMVIT_INLINE void layer_statistics(const float* x, Index count, auto channels, float eps, float* means,
                                     float* factors) {
  const float share = 1.0f / (Index)channels;
  const auto add = [](Vec a, Vec b) NORMVIT_INLINE_LAMBDA { return a + b; };
  Vec totals[kTokensAtOnce];
  for (Index t = count; t % kLanes; ++t) totals[t] = Vec{};
  for_row_groups(0, count, [&]<int R>(Index t, Constant<R>) NORMVIT_INLINE_LAMBDA {
    Vec sums[R] = {};
    for_vectors(channels, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
      NORMVIT_EACH_ROW sums[r] += load(x + (t + r) * channels + c, lanes);
    });
    NORMVIT_EACH_ROW totals[t + r] = sums[r];
  });
  for (Index t = 0; t < count; t += kLanes) store(means + t, reduce_each(totals + t, add) * share);
  for_row_groups(0, count, [&]<int R>(Index t, Constant<R>) NORMVIT_INLINE_LAMBDA {
    Vec squares[R] = {};
    for_vectors(channels, [&](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
      NORMVIT_EACH_ROW {
        const Vec deviation = zero_unused(load(x + (t + r) * channels + c, lanes) - means[t + r], lanes);
        multiply_add(squares[r], deviation, deviation);
      }
    });
    NORMVIT_EACH_ROW totals[t + r] = squares[r];
  });
  for (Index t = 0; t < count; t += kLanes)
    store(factors + t, 1 / square_root(reduce_each(totals + t, add) * share + eps));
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
  with_width(shape_.channels, [&](auto channels) { write(channels, first_pixel, count, to); });
}

template <class Width>
void Normalizer::write(Width channels, Index first_pixel, Index count, Map to) const {
  const Index padded = whole_panels(channels), area = shape_.area();
  const float *x = x_ + first_pixel * channels, *gain = norm_.layer_gain.data(), *bias = norm_.bias.data();
  float means[kTokensAtOnce], factors[kTokensAtOnce];
  layer_statistics(x, count, channels, norm_.layer_eps, means, factors);
  // Writes tokens of one image. rest(values, channel) gives all but the layer view.
  const auto write_tokens = [&](Index begin, Index end, auto rest) NORMVIT_INLINE_LAMBDA {
    for_row_groups(begin, end, [&]<int R>(Index t, Constant<R>) NORMVIT_INLINE_LAMBDA {
      Vec mean[R], factor[R];
      NORMVIT_EACH_ROW mean[r] = splat(means[t + r]), factor[r] = splat(factors[t + r]);
      for_vectors(channels, [&, to = to.from(t)](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
        Vec v[R];
        float* out = to.at(0, c);
        NORMVIT_EACH_ROW v[r] = load(x + (t + r) * channels + c, lanes);
        NORMVIT_EACH_ROW v[r] = (v[r] - mean[r]) * factor[r] * load(gain + c) + rest(v[r], c);
        NORMVIT_EACH_ROW store(out + r * to.pixel_stride, v[r], lanes);
      });
    });
  };
  if (!instance_view_)
    return write_tokens(0, count, [=](Vec, Index c) NORMVIT_INLINE_LAMBDA { return load(bias + c); });
  for (Index begin = 0, end, image = first_pixel / area; begin < count; begin = end, ++image) {
    end = std::min(count, (image + 1) * area - first_pixel);
    write_tokens(begin, end, [=, view = instance_view_ + image * 3 * padded](Vec v, Index c) NORMVIT_INLINE_LAMBDA {
      return (v - load(view + c)) * load(view + padded + c) + load(view + 2 * padded + c);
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
