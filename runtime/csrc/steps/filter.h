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

// Filters the block's lines of one vector of channels, from the filter's `channel` on. `plane` is that vector in the
// map's first pixel. The block's pixels are written from `to` on, `stride` floats apart.
void filter_block(const Filter& filter, Index channel, const float* plane, MapShape shape, const Block& block,
                  float* to, Index stride);

}  // namespace normvit::steps
