#include "model/prototype_masks.h"

#include <cmath>

namespace normvit::model {
namespace {

using nvt::kMaskSize;

// The two pixels that a sample lies between along one axis, and their weights.
struct Sample {
  Index first, second;
  float first_weight, second_weight;
};
using Samples = std::array<Sample, kMaskSize>;

// As in torchvision's roi_align: a place that is more than a pixel off the map gives zero.
Sample sample_at(float place, Index length) {
  if (!(place >= -1 && place <= length)) return {};
  place = std::clamp<float>(place, 0, length - 1);
  const Index first = std::min<Index>(place, length - 1);
  return {first, std::min(first + 1, length - 1), 1 - (place - first), place - first};
}

Samples samples_between(float low, float high, float stride, Index length) {
  const float start = low / stride - 0.5f, step = std::max((high - low) / stride, 1.0f) / kMaskSize;
  Samples samples;
  for (int i = 0; i < kMaskSize; ++i) samples[i] = sample_at(start + (i + 0.5f) * step, length);
  return samples;
}

// Interpolates a map of (rows, width, channels), with read(pointer) loading from each of the four pixels.
template <class Read>
NORMVIT_INLINE auto interpolate(const float* map, Index width, Index channels, Sample y, Sample x, Read read) {
  const auto along = [&](Index row) {
    return read(map + (row * width + x.first) * channels) * x.first_weight +
           read(map + (row * width + x.second) * channels) * x.second_weight;
  };
  return along(y.first) * y.first_weight + along(y.second) * y.second_weight;
}

}  // namespace

std::vector<float> blend_mask(MapView prototypes, float stride, const float* weights, std::array<float, 4> box) {
  const steps::MapShape shape = prototypes.shape;
  const Index count = shape.channels;
  const Samples rows = samples_between(box[1], box[3], stride, shape.height);
  const Samples columns = samples_between(box[0], box[2], stride, shape.width);
  Samples grid;
  for (int i = 0; i < kMaskSize; ++i) grid[i] = sample_at(i * (kMaskGrid - 1.0f) / (kMaskSize - 1), kMaskGrid);
  std::vector<float> mask(kMaskSize * kMaskSize);
  for (int y = 0; y < kMaskSize; ++y)
    for (int x = 0; x < kMaskSize; ++x) {
      const auto weight = [&](auto read) { return interpolate(weights, kMaskGrid, count + 1, grid[y], grid[x], read); };
      Vec sum{};
      for_vectors(count, [&](Index c, auto lanes) {
        const auto read = [=](const float* pixel) { return load(pixel + c, lanes); };
        sum += weight(read) * interpolate(prototypes.values, shape.width, count, rows[y], columns[x], read);
      });
      const float logit = sum_lanes(sum) + weight([=](const float* pixel) { return pixel[count]; });
      mask[y * kMaskSize + x] = 1 / (1 + std::exp(-logit));
    }
  return mask;
}

}  // namespace normvit::model
