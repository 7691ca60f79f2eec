#include "steps/resize.h"

#include "steps/map_steps.h"

namespace normvit::steps {
namespace {

// The two pixels that an output lies between along one axis, and the second one's weight.
struct Neighbours {
  Index first, second;
  float weight;
};

Neighbours neighbours(Resizing resizing, Index position, Index from, Index to) {
  if (resizing == Resizing::kNearest) return {position * from / to, position * from / to, 0};
  const float place = std::max(0.0f, (position + 0.5f) * ((float)from / to) - 0.5f);
  const Index first = std::min((Index)place, from - 1);
  return {first, std::min(first + 1, from - 1), place - first};
}

struct Enlarge : Step {
  using Step::Step;
  bool works_in_place() const override { return false; }
  MapShape output_shape(MapShape in) const override { return {in.images, 2 * in.height, 2 * in.width, channels}; }
  void run(int threads, Workspace&, MapShape shape, const float* x, float* y) const override {
    const MapShape out = output_shape(shape);
    resize(threads, Resizing::kBilinear, shape, x, out.height, out.width, out, nullptr, y);
  }
};

struct PixelShuffle : Step {
  using Step::Step;
  bool works_in_place() const override { return false; }
  MapShape output_shape(MapShape in) const override { return {in.images, 2 * in.height, 2 * in.width, channels / 4}; }
  void run(int threads, Workspace&, MapShape shape, const float* x, float* y) const override {
    const Index half = channels / 2;
    parallel_for(threads, 2 * shape.lines(), [&](Index line, int) {
      const float* from = x + line / 2 * shape.width * channels + line % 2 * half;
      float* to = y + line * shape.width * half;
      for (Index column = 0; column < shape.width; ++column, from += channels, to += half)
        for_vectors(half, [=](Index c, auto lanes) { store(to + c, load(from + c, lanes), lanes); });
    });
  }
};

}  // namespace

void resize(int threads, Resizing resizing, MapShape shape, const float* x, Index height, Index width, MapShape written,
            const float* addend, float* y) {
  const Index channels = shape.channels, line_size = shape.width * channels;
  std::vector<Neighbours> columns(written.width);
  for (Index i = 0; i < written.width; ++i) columns[i] = neighbours(resizing, i, shape.width, width);
  // The spare vector lets a pixel's last channels be read whole.
  const Scratch<float> blended(usable_threads(threads, written.lines()), line_size + kLanes);
  parallel_for(threads, written.lines(), [&](Index line, int thread) {
    const Neighbours rows = neighbours(resizing, line % written.height, shape.height, height);
    const float* image = x + line / written.height * shape.height * line_size;
    const float *upper = image + rows.first * line_size, *lower = image + rows.second * line_size;
    float* row = blended[thread];
    store(row + line_size, Vec{});
    for_vectors(line_size, [=](Index i, auto lanes) {
      store(row + i, load(upper + i, lanes) * (1 - rows.weight) + load(lower + i, lanes) * rows.weight);
    });
    Index start = line * written.width * channels;
    for (const Neighbours& column : columns) {
      const float *left = row + column.first * channels, *right = row + column.second * channels;
      for_vectors(channels, [=, weight = column.weight](Index c, auto lanes) {
        const Vec value = load(left + c) * (1 - weight) + load(right + c) * weight;
        store(y + start + c, addend ? value + load(addend + start + c, lanes) : value, lanes);
      });
      start += channels;
    }
  });
}

SharedStep make_enlarge(Index channels) { return std::make_shared<Enlarge>(channels); }

SharedStep make_pixel_shuffle(Index channels) {
  require_fit(channels % 4 == 0);
  return std::make_shared<PixelShuffle>(channels);
}

}  // namespace normvit::steps
