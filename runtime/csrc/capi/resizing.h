// Resizes images to the very bytes that Pillow gives, since the models were trained and scored on those.
#pragma once

#include "capi/image.h"

namespace normvit::capi {

enum class Filter { bilinear, bicubic };

// Part of an image's width or height. Pillow keeps its ends as float32.
struct Extent {
  float start, end;
};

// As Image.resize with a box: stretches that part of the image to `size`.
Image resized(ImageView image, Size size, Filter filter, Extent across, Extent down);

inline Image resized(ImageView image, Size size, Filter filter) {
  return resized(image, size, filter, {0, float(image.size.width)}, {0, float(image.size.height)});
}

// As Image.reduce: averages squares of `factor` pixels a side. Those at the right and bottom edges may be smaller.
Image reduced(ImageView image, int factor);

}  // namespace normvit::capi
