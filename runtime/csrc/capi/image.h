// RGB images of bytes, and rectangles in them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace normvit::capi {

struct Size {
  int width, height;
  bool operator==(const Size&) const = default;
  std::size_t area() const { return std::size_t(width) * height; }
};

struct Rectangle {
  int left, top, right, bottom;
  Size size() const { return {right - left, bottom - top}; }
};

// Pixels that something else owns. Rows start `stride` bytes apart.
struct ImageView {
  const std::uint8_t* pixels;
  Size size;
  std::size_t stride;

  const std::uint8_t* row(int y) const { return pixels + y * stride; }
  ImageView cropped(Rectangle to) const { return {row(to.top) + 3 * std::size_t(to.left), to.size(), stride}; }
};

// Pixels with no gaps between rows.
struct Image {
  explicit Image(Size size_) : size(size_), pixels(3 * size_.area()) {}

  std::uint8_t* row(int y) { return pixels.data() + 3 * std::size_t(y) * size.width; }
  ImageView view() const { return {pixels.data(), size, 3 * std::size_t(size.width)}; }

  Size size;
  std::vector<std::uint8_t> pixels;
};

}  // namespace normvit::capi
