// Bilinear resizing of float maps, with the float32 arithmetic of normvit_runtime/masks/bilinear.py.
#pragma once

#include <algorithm>
#include <utility>

#include "capi/image.h"

namespace normvit::capi {

// Values in (height, width, channels).
struct FloatMap {
  std::vector<float> values;
  Size size;
  int channels;
};

// Gives a map at another size a row at a time, since all of 150 classes over a phone's photo would take 7 GB.
class ResizedMap {
 public:
  ResizedMap(FloatMap map, Size size)
      : map_(std::move(map)), size_(size), above_(map_.channels * std::size_t(size.width)), below_(above_) {
    for (int x = 0; x < size.width; ++x) columns_.push_back(neighbours(x, map_.size.width, size.width));
  }

  // Writes row y in (channels, width). It is quickest with rows asked for from the top down.
  void write_row(int y, float* to) {
    const Neighbours rows = neighbours(y, map_.size.height, size_.height);
    if (rows.first != above_row_) {
      rows.first == below_row_ ? above_.swap(below_) : widen(rows.first, above_.data());
      widen(rows.second, below_.data());
      above_row_ = rows.first, below_row_ = rows.second;
    }
    for (std::size_t i = 0; i < above_.size(); ++i) to[i] = mixed(above_[i], below_[i], rows.weight);
  }

 private:
  // The two old positions around a new one, and the second one's weight.
  struct Neighbours {
    int first, second;
    float weight;
  };

  static Neighbours neighbours(int index, int before, int after) {
    const double position = std::max((index + 0.5) * before / after - 0.5, 0.0);
    const int first = int(position);
    return {first, std::min(first + 1, before - 1), float(position - first)};
  }
  static float mixed(float first, float second, float weight) { return (second - first) * weight + first; }

  void widen(int row, float* to) const {
    const std::size_t channels = map_.channels;
    const float* from = &map_.values[row * channels * map_.size.width];
    for (std::size_t channel = 0; channel < channels; ++channel, ++from)
      for (const Neighbours& column : columns_)
        *to++ = mixed(from[column.first * channels], from[column.second * channels], column.weight);
  }

  FloatMap map_;
  Size size_;
  std::vector<Neighbours> columns_;
  // Two rows of the map, at the new width.
  std::vector<float> above_, below_;
  int above_row_ = -1, below_row_ = -1;
};

}  // namespace normvit::capi
