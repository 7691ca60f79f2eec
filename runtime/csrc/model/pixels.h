// Turns RGB bytes into a model's first map.
#pragma once

#include "model/graph.h"
#include "model/model.h"

namespace normvit::model {

// Normalizes the images into the top left corners of the map's, and fills the rest with zeros.
inline void normalize_pixels(int threads, const nvt::Card& card, nvt::Images images, MapView to) {
  // A whole number of pixels and of vectors.
  constexpr Index kRun = 48;
  float mean[kRun], scale[kRun];
  for (Index i = 0; i < kRun; ++i) mean[i] = 255 * card.mean[i % 3], scale[i] = 1 / (255 * card.std[i % 3]);
  parallel_for(threads, to.shape.lines(), [&](Index line, int) {
    const Index image = line / to.shape.height, row = line % to.shape.height;
    const Index count = row < images.height ? 3 * images.width : 0;
    const std::uint8_t* __restrict bytes = images.pixels + (image * images.height + row) * count;
    float* __restrict values = to.values + line * 3 * to.shape.width;
    Index at = 0;
    for (; at + kRun <= count; at += kRun)
      for (Index i = 0; i < kRun; ++i) values[at + i] = (bytes[at + i] - mean[i]) * scale[i];
    for (Index i = 0; at + i < count; ++i) values[at + i] = (bytes[at + i] - mean[i]) * scale[i];
    std::fill(values + count, values + 3 * to.shape.width, 0.0f);
  });
}

}  // namespace normvit::model
