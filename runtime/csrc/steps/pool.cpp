// Steps that pool a map.
#include "steps/map_steps.h"

namespace normvit::steps {
namespace {

// NaN wins, as in PyTorch.
NORMVIT_INLINE Vec larger(Vec a, Vec b) { return a == a ? maximum(a, b) : a; }

struct GlobalPool : Step {
  const Pooling pooling;

  GlobalPool(Index channels_, Pooling pooling_) : Step(channels_), pooling(pooling_) {}
  bool works_in_place() const override { return false; }
  MapShape output_shape(MapShape input) const override { return {input.images, 1, 1, channels}; }
  void run(int threads, Workspace&, MapShape shape, const float* x, float* y) const override {
    const Index count = shape.area();
    parallel_for(threads, shape.images, [&](Index image, int) {
      const float* first = x + image * count * channels;
      for_vectors(channels, [&](Index c, auto lanes) {
        Vec sum = load(first + c, lanes), largest = sum;
        for (Index pixel = 1; pixel < count; ++pixel) {
          const Vec value = load(first + pixel * channels + c, lanes);
          sum += value, largest = larger(largest, value);
        }
        const Vec mean = sum / (float)count;
        const Vec pooled = pooling == Pooling::kAverage ? mean
                           : pooling == Pooling::kMax   ? largest
                                                        : 0.5f * (mean + largest);
        store(y + image * channels + c, pooled, lanes);
      });
    });
  }
};

struct MaxPool : Step {
  const Index side;

  MaxPool(Index channels_, Index side_) : Step(channels_), side(side_) {}
  bool works_in_place() const override { return false; }
  MapShape output_shape(MapShape input) const override {
    return {input.images, ceil_div(input.height, side), ceil_div(input.width, side), channels};
  }
  void run(int threads, Workspace&, MapShape shape, const float* x, float* y) const override {
    const MapShape out = output_shape(shape);
    parallel_for(threads, out.lines(), [&](Index line, int) {
      const Index top = line % out.height * side, rows = std::min(side, shape.height - top);
      for (Index column = 0; column < out.width; ++column) {
        const Index columns = std::min(side, shape.width - column * side);
        const float* corner = x + ((line / out.height * shape.height + top) * shape.width + column * side) * channels;
        for_vectors(channels, [&](Index c, auto lanes) {
          Vec largest = load(corner + c, lanes);
          for (Index i = 0; i < rows; ++i)
            for (Index j = 0; j < columns; ++j)
              largest = larger(largest, load(corner + (i * shape.width + j) * channels + c, lanes));
          store(y + (line * out.width + column) * channels + c, largest, lanes);
        });
      }
    });
  }
};

}  // namespace

SharedStep make_global_pool(Index channels, Pooling pooling) { return std::make_shared<GlobalPool>(channels, pooling); }
SharedStep make_max_pool(Index channels, Index side) { return std::make_shared<MaxPool>(channels, side); }

}  // namespace normvit::steps
