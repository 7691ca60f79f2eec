// A depthwise filter runs on tiles of neighbouring pixels of one line, whose sums stay in registers.
#include "steps/filter.h"

namespace normvit::steps {
namespace {

// Adds Taps neighbouring taps to a tile of sums, whose first input is pixel `left` of the line.
// The tile lies within the line. So if the taps are Centred, only the inputs beside the tile can be off the map.
template <int Taps, bool Centred, int Pixels>
NORMVIT_INLINE void add_taps(Vec (&sums)[Pixels], const float* taps, const float* line, Index left, Index width) {
  Vec weights[Taps];
  NORMVIT_UNROLL
  for (int k = 0; k < Taps; ++k) weights[k] = load(taps + k * kPanel);
  const float* inputs = line + left * kPanel;
  NORMVIT_UNROLL
  for (int i = 0; i < Pixels + Taps - 1; ++i) {
    const bool is_before = (!Centred || i < Taps / 2) && left < -i;
    const bool is_after = (!Centred || i >= Pixels + Taps / 2) && width - left <= i;
    if (__builtin_expect(is_before || is_after, 0)) continue;
    const Vec input = load(inputs + i * kPanel);
    NORMVIT_UNROLL
    for (int k = 0; k < Taps; ++k)
      if (i - k >= 0 && i - k < Pixels) sums[i - k] += weights[k] * input;
  }
}

// Columns is the filter's width, or 0 for any. The last tile of a line may overlap the one before it.
template <int Pixels, int Columns>
void filter_tiles(const Filter& filter, Index channel, const float* plane, MapShape shape, const Block& block,
                  float* to, Index stride) {
  const Index rows = filter.rows, columns = Columns ? Columns : filter.columns, width = shape.width;
  const float* taps = filter.taps.data() + channel / kPanel * rows * columns * kPanel + channel % kPanel;
  const Index first_y = block.first_line % shape.height, lines = block.lines;
  plane += block.first_line * width * kPanel;
  // Going down before going across keeps the lines that neighbouring tiles share in the first-level cache.
  for (Index start = 0; start < width; start += Pixels)
    for (Index x = std::min(start, width - Pixels), line = 0, y = first_y; line < lines; ++line) {
      const Index first_row = std::max<Index>(0, rows / 2 - y), end_row = std::min(rows, shape.height - y + rows / 2);
      Vec sums[Pixels] = {};
      const auto add_columns = [&]<int Taps>(Constant<Taps>, Index column) NORMVIT_INLINE_LAMBDA {
        for (Index row = first_row; row < end_row; ++row)
          add_taps<Taps, Columns != 0>(sums, taps + (row * columns + column) * kPanel,
                                       plane + (line + row - rows / 2) * width * kPanel, x + column - columns / 2,
                                       width);
      };
      if constexpr (Columns) {
        add_columns(Constant<Columns>{}, 0);
      } else {
        Index column = 0;
        for (; column + 7 <= columns; column += 7) add_columns(Constant<7>{}, column);
        for (; column + 3 <= columns; column += 3) add_columns(Constant<3>{}, column);
        for (; column < columns; ++column) add_columns(Constant<1>{}, column);
      }
      float* pixel = to + (line * width + x) * stride;
      NORMVIT_UNROLL
      for (int t = 0; t < Pixels; ++t) {
        store(pixel, sums[t]), pixel += stride;
        asm("" : "+r"(pixel));  // Or the compiler keeps every pixel's address on the stack.
      }
      y = y + 1 == shape.height ? 0 : y + 1;
    }
}

using FilterKernel = decltype(&filter_block);

// Returns the kernel of the tile width, among Pixels, that covers a line soonest.
template <int... Pixels>
FilterKernel kernel_among(Index width, Index columns) {
  FilterKernel best = nullptr;
  Index least = INT64_MAX;
  const auto consider = [&]<int P>(Constant<P>) {
    // A tile also loads its taps, and one of under eight sums waits for each of its additions.
    const Index cost = ceil_div(width, P) * (std::max(P, 8) + 2);
    if (P > width || cost > least) return;
    least = cost;
    best = columns == 7   ? filter_tiles<P, 7>
           : columns == 3 ? filter_tiles<P, 3>
           : columns == 1 ? filter_tiles<P, 1>
                          : filter_tiles<P, 0>;
  };
  (consider(Constant<Pixels>{}), ...);
  return best;
}

}  // namespace

void filter_block(const Filter& filter, Index channel, const float* plane, MapShape shape, const Block& block,
                  float* to, Index stride) {
  // These divide the map sizes at 128, 224 and 320 px. Eight sums and seven taps fill AVX2's registers.
  if constexpr (kTileVectors > 2)
    kernel_among<16, 14, 10, 8, 7, 4, 1>(shape.width, filter.columns)(filter, channel, plane, shape, block, to, stride);
  else
    kernel_among<8, 7, 4, 1>(shape.width, filter.columns)(filter, channel, plane, shape, block, to, stride);
}

}  // namespace normvit::steps
