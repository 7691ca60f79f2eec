// Pillow's bicubic affine transform, in float32, for the augmentation. A pixel is four bytes.
#include <cmath>

#include "bindings/tensor.h"

namespace normvit {
namespace {

using Pixel = float __attribute__((vector_size(16)));
using WholePixel = std::int32_t __attribute__((vector_size(16)));
using PixelBytes = std::uint8_t __attribute__((vector_size(16)));
template <class T>
using Picture = nb::ndarray<T, nb::shape<-1, -1, 4>, nb::c_contig, nb::device::cpu>;

constexpr Index kMargin = 2;

// The weights of four neighbours, for a point that is d past the second.
NORMVIT_INLINE Pixel cubic(float d) {
  return Pixel{0, 1, 0, 0} + d * (Pixel{-1, 0, 1, 0} + d * (Pixel{2, -2, 1, -1} + d * Pixel{-1, 1, -1, 1}));
}

// Gives each output pixel the input's colour at m @ (x, y, 1). One that falls outside the input is left as it is.
void warp(int, const Picture<const std::uint8_t>& input, const std::array<double, 6> m,
          const Picture<std::uint8_t>& output) {
  require(input.size() > 0, "image", "is empty");
  const Index H = input.shape(0), W = input.shape(1), pitch = W + 2 * kMargin;
  const Scratch<Pixel> scratch(1, (H + 2 * kMargin) * pitch);
  Pixel* padded = scratch[0];
  for (Index y = 0; y < H + 2 * kMargin; ++y) {
    const std::uint8_t* __restrict from = input.data() + std::clamp<Index>(y - kMargin, 0, H - 1) * W * 4;
    Pixel* line = padded + y * pitch + kMargin;
    float* __restrict values = reinterpret_cast<float*>(line);
    for (Index i = 0; i < W * 4; ++i) values[i] = from[i];
    for (Index i = 1; i <= kMargin; ++i) line[-i] = line[0], line[W - 1 + i] = line[W - 1];
  }
  std::uint8_t* to = output.data();
  for (Index y = 0, rows = output.shape(0), cols = output.shape(1); y < rows; ++y) {
    const double row_x = m[0] * 0.5 + m[1] * (y + 0.5) + m[2], row_y = m[3] * 0.5 + m[4] * (y + 0.5) + m[5];
    for (Index x = 0; x < cols; ++x, to += 4) {
      const double across = row_x + m[0] * x, down = row_y + m[3] * x;
      if (!(across >= 0 && across < W && down >= 0 && down < H)) continue;
      const Index left = across + 0.5, top = down + 0.5;
      const Pixel u = cubic(across + 0.5 - left), v = cubic(down + 0.5 - top), *at = padded + top * pitch + left;
      Pixel sum{};
      NORMVIT_UNROLL
      for (int i = 0; i < 4; ++i, at += pitch)
        sum += v[i] * (u[0] * at[0] + u[1] * at[1] + u[2] * at[2] + u[3] * at[3]);
      // Pillow rounds down. The small term keeps a flat colour from dropping a level.
      WholePixel whole = __builtin_convertvector(sum + 1e-3f, WholePixel);
      whole = whole < 0 ? 0 : whole;
      const PixelBytes bytes = (PixelBytes)(whole > 255 ? 255 : whole);
      const PixelBytes low = {bytes[0], bytes[4], bytes[8], bytes[12]};
      std::memcpy(to, &low, 4);
    }
  }
}

const Bindings bindings([](nb::module_& m) { m.def("warp", warp, WithoutGil()); });

}  // namespace
}  // namespace normvit
