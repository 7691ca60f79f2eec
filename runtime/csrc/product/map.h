// Feature maps in memory, and the buffers that hold them.
#pragma once

#include <memory>
#include <vector>

#include "simd.h"

namespace normvit::product {

// Channels are grouped in panels of this many. It is the same for every instruction set, so that packed weights can
// move between machines.
constexpr Index kPanel = 16;

constexpr Index whole_panels(Index channels) { return ceil_div(channels, kPanel) * kPanel; }

// The shape of a dense (images, height, width, channels) tensor. A line is one row of one image.
struct MapShape {
  Index images, height, width, channels;

  Index lines() const { return images * height; }
  Index area() const { return height * width; }
  Index pixels() const { return images * area(); }
  Index size() const { return pixels() * channels; }
};

// A (pixels, channels) matrix, stored pixel by pixel or panel by panel.
struct Map {
  float* values;
  Index pixel_stride, panel_stride;

  static Map rows(float* values, Index pixel_stride) { return {values, pixel_stride, kPanel}; }
  static Map planes(float* values, Index pixels) { return {values, kPanel, pixels * kPanel}; }
  Index offset(Index pixel, std::size_t channel) const {
    return pixel * pixel_stride + channel / kPanel * panel_stride + channel % kPanel;
  }
  float* at(Index pixel, Index channel = 0) const { return values + offset(pixel, channel); }
  Map from(Index pixel) const { return {at(pixel), pixel_stride, panel_stride}; }
};

// A buffer that is aligned to cache lines and never shrinks. It starts as zeros, and growing loses what it held.
template <class T>
class Buffer {
 public:
  T* reserve(Index count) {
    const std::size_t needed = ceil_div(count * sizeof(T), sizeof(CacheLine));
    if (needed > lines_.size()) lines_ = std::vector<CacheLine>(needed);
    return data();
  }
  T* data() { return reinterpret_cast<T*>(lines_.data()); }
  const T* data() const { return reinterpret_cast<const T*>(lines_.data()); }
  bool empty() const { return lines_.empty(); }

 private:
  std::vector<CacheLine> lines_;
};

// One value for each channel, then zeros up to a whole panel, so that any vector of it may be loaded.
using PerChannel = Buffer<float>;

inline PerChannel per_channel(const float* values, Index channels) {
  PerChannel padded;
  std::copy_n(values, channels, padded.reserve(whole_panels(channels)));
  return padded;
}

}  // namespace normvit::product
