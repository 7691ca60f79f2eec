// Depthwise filters, padded with zeros to keep the size, over maps that are stored panel by panel.
#pragma once

#include "steps/step.h"

namespace normvit::steps {

struct Filter {
  Index channels, rows, columns;
  // (panels, rows, columns, kPanel)
  Buffer<float> taps;

  // From (channels, rows, columns) values. Both sides are odd.
  Filter(const float* from, Index channels_, Index rows_, Index columns_)
      : channels(channels_), rows(rows_), columns(columns_) {
    const Index size = rows * columns;
    float* to = taps.reserve(whole_panels(channels) * size);
    for (Index c = 0; c < channels; ++c)
      for (Index tap = 0; tap < size; ++tap) to[(c / kPanel * size + tap) * kPanel + c % kPanel] = *from++;
  }
};

// Adds Taps neighbouring taps to a tile of sums, whose first input is pixel `left` of the line.
template <int Taps, int Pixels>
NORMVIT_INLINE void add_taps(Vec (&sums)[Pixels], const float* taps, const float* line, Index left, Index width) {
  Vec weights[Taps];
  NORMVIT_UNROLL
  for (int k = 0; k < Taps; ++k) weights[k] = load(taps + k * kPanel);
  NORMVIT_UNROLL
  for (int i = 0; i < Pixels + Taps - 1; ++i) {
    if (__builtin_expect((std::size_t)(left + i) >= (std::size_t)width, 0)) continue;
    const Vec input = load(line + (left + i) * kPanel);
    NORMVIT_UNROLL
    for (int k = 0; k < Taps; ++k)
      if (i - k >= 0 && i - k < Pixels) sums[i - k] += weights[k] * input;
  }
}

template <int Pixels, class Finish>
void filter_tiles(const Filter& filter, Index channel, const float* plane, MapShape shape, const Block& block,
                  Finish finish) {
  const Index rows = filter.rows, columns = filter.columns, width = shape.width;
  const float* taps = filter.taps.data() + channel / kPanel * rows * columns * kPanel + channel % kPanel;
  Index y = block.first_line % shape.height;
  for (Index line = block.first_line; line < block.first_line + block.lines; ++line) {
    const Index first_row = std::max<Index>(0, rows / 2 - y), end_row = std::min(rows, shape.height - y + rows / 2);
    for (Index x = 0; x < width; x += Pixels) {
      Vec sums[Pixels] = {};
      const auto add_columns = [&](auto run, Index column) NORMVIT_INLINE_LAMBDA {
        for (Index row = first_row; row < end_row; ++row)
          add_taps<decltype(run)::value>(sums, taps + (row * columns + column) * kPanel,
                                         plane + (line + row - rows / 2) * width * kPanel, x + column - columns / 2,
                                         width);
      };
      Index column = 0;
      for (; column + 7 <= columns; column += 7) add_columns(Constant<7>{}, column);
      for (; column + 3 <= columns; column += 3) add_columns(Constant<3>{}, column);
      for (; column < columns; ++column) add_columns(Constant<1>{}, column);
      NORMVIT_UNROLL
      for (int t = 0; t < Pixels; ++t)
        if (x + t < width) finish(line * width + x + t, sums[t]);
    }
    y = y + 1 == shape.height ? 0 : y + 1;
  }
}

// Filters the block's lines of one vector of channels, from the filter's `channel` on, and calls finish(pixel, value).
// `plane` is that vector in the map's first pixel.
template <class Finish>
void filter_block(const Filter& filter, Index channel, const float* plane, MapShape shape, const Block& block,
                  Finish finish) {
  // Eight sums and seven taps fill AVX2's registers. Seven divides the map sizes at 224 px, and eight those at 128 px.
  if (ceil_div(shape.width, 7) == ceil_div(shape.width, 8))
    filter_tiles<7>(filter, channel, plane, shape, block, finish);
  else
    filter_tiles<8>(filter, channel, plane, shape, block, finish);
}

}  // namespace normvit::steps
