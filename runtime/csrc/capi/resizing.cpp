#include "capi/resizing.h"

#include <algorithm>
#include <cmath>

namespace normvit::capi {
namespace {

// Weights are fixed-point numbers with this many bits after the point.
constexpr int kFractionBits = 22, kHalf = 1 << (kFractionBits - 1);

std::uint8_t to_byte(int sum) { return std::clamp(sum >> kFractionBits, 0, 255); }

double filter_weight(Filter filter, double distance) {
  const double d = std::abs(distance);
  if (filter == Filter::bilinear) return std::max(1 - d, 0.0);
  // Keys' cubic with a = -0.5.
  if (d < 1) return (1.5 * d - 2.5) * d * d + 1;
  return d < 2 ? (((d - 5) * d + 8) * d - 4) * -0.5 : 0;
}

// For each new pixel along one axis, the run of old pixels that it mixes and their weights.
struct Axis {
  struct Run {
    int first, count;
    std::size_t weights_at;
  };

  Axis(int before, int after, Extent extent, Filter filter) {
    const double step = double(extent.end - extent.start) / after, blur = std::max(step, 1.0);
    const double reach = (filter == Filter::bilinear ? 1 : 2) * blur;
    std::vector<double> exact;
    for (int i = 0; i < after; ++i) {
      const double centre = extent.start + (i + 0.5) * step;
      const int first = std::clamp(int(centre - reach + 0.5), 0, before - 1);
      const int end = std::clamp(int(centre + reach + 0.5), first + 1, before);
      double total = 0;
      exact.clear();
      for (int old = first; old < end; ++old)
        total += exact.emplace_back(filter_weight(filter, (old - centre + 0.5) * (1 / blur)));
      runs.push_back({first, end - first, weights.size()});
      for (const double weight : exact)
        weights.push_back(total ? std::lround(weight / total * (1 << kFractionBits)) : 0);
    }
  }
  int first() const { return runs.front().first; }
  int end() const { return runs.back().first + runs.back().count; }

  std::vector<Run> runs;
  std::vector<int> weights;
};

// In both passes, `image` starts at the axis's first old pixel.
Image resized_across(ImageView image, const Axis& axis) {
  Image result({int(axis.runs.size()), image.size.height});
  std::uint8_t* to = result.pixels.data();
  for (int y = 0; y < image.size.height; ++y)
    for (const Axis::Run run : axis.runs) {
      const std::uint8_t* from = image.row(y) + 3 * std::size_t(run.first - axis.first());
      const int* weights = &axis.weights[run.weights_at];
      int red = kHalf, green = kHalf, blue = kHalf;
      for (const int* weight = weights; weight != weights + run.count; ++weight, from += 3)
        red += from[0] * *weight, green += from[1] * *weight, blue += from[2] * *weight;
      *to++ = to_byte(red), *to++ = to_byte(green), *to++ = to_byte(blue);
    }
  return result;
}

Image resized_down(ImageView image, const Axis& axis) {
  Image result({image.size.width, int(axis.runs.size())});
  std::vector<int> sums(3 * std::size_t(image.size.width));
  for (int y = 0; y < result.size.height; ++y) {
    const Axis::Run run = axis.runs[y];
    std::fill(sums.begin(), sums.end(), kHalf);
    for (int i = 0; i < run.count; ++i) {
      const std::uint8_t* from = image.row(run.first - axis.first() + i);
      const int weight = axis.weights[run.weights_at + i];
      for (std::size_t x = 0; x < sums.size(); ++x) sums[x] += from[x] * weight;
    }
    std::transform(sums.begin(), sums.end(), result.row(y), to_byte);
  }
  return result;
}

bool is_whole_pixels(Extent extent, int count) {
  return extent.start == int(extent.start) && int(extent.start) + count == double(extent.end);
}

Image copied(ImageView image) {
  Image copy(image.size);
  for (int y = 0; y < image.size.height; ++y) std::copy_n(image.row(y), 3 * image.size.width, copy.row(y));
  return copy;
}

}  // namespace

Image resized(ImageView image, Size size, Filter filter, Extent across, Extent down) {
  const auto [width, height] = image.size;
  if (is_whole_pixels(across, size.width) && is_whole_pixels(down, size.height) && int(across.end) <= width &&
      int(down.end) <= height)
    return copied(image.cropped({int(across.start), int(down.start), int(across.end), int(down.end)}));
  const Axis columns(width, size.width, across, filter), rows(height, size.height, down, filter);
  const ImageView used = image.cropped({columns.first(), rows.first(), columns.end(), rows.end()});
  // Each pass rounds to bytes, so their order shows in the result. This is the order of Pillow 13.
  if (height - size.height > std::max(0, 2 * (width - size.width)))
    return resized_across(resized_down(used, rows).view(), columns);
  return resized_down(resized_across(used, columns).view(), rows);
}

Image reduced(ImageView image, int factor) {
  const auto [width, height] = image.size;
  Image result({(width + factor - 1) / factor, (height + factor - 1) / factor});
  std::vector<std::uint32_t> sums(3 * std::size_t(width));
  std::uint8_t* to = result.pixels.data();
  for (int top = 0; top < height; top += factor) {
    const int rows = std::min(factor, height - top);
    std::fill(sums.begin(), sums.end(), 0);
    for (int y = top; y < top + rows; ++y) {
      const std::uint8_t* from = image.row(y);
      for (std::size_t x = 0; x < sums.size(); ++x) sums[x] += from[x];
    }
    for (int left = 0; left < width; left += factor) {
      const int columns = std::min(factor, width - left), count = rows * columns;
      // Pillow divides by multiplying with this reciprocal, which is rounded down.
      const std::uint32_t reciprocal = float(1 << 24) / count;
      std::uint32_t red = count / 2, green = red, blue = red;
      for (const std::uint32_t *sum = &sums[3 * left], *end = sum + 3 * columns; sum != end; sum += 3)
        red += sum[0], green += sum[1], blue += sum[2];
      for (const std::uint32_t total : {red, green, blue}) *to++ = total * reciprocal >> 24;
    }
  }
  return result;
}

}  // namespace normvit::capi
