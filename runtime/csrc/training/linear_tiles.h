// The parts of x @ weight^T in training: packing a panel of the weight, and the tiles of rows that pass it.
#pragma once

#include "bindings/tensor.h"

namespace normvit::training {

struct Weight {
  const float* values;
  Index outputs, inputs, stride_output, stride_input;

  // Writes the panel (depth, kTileColumns) of words for the outputs from `first` on, padded with zeros.
  template <class Math>
  void pack(Index first, Index depth, float* panel) const {
    for (Index col = 0; col < kTileColumns && first + col < outputs; col += kLanes) {
      const Index count = outputs - first - col;
      const float* from = values + (first + col) * stride_output;
      for (Index k = 0; stride_output == 1 && k < depth; ++k) {
        const Index input = k * Math::kValues;
        const float* row = from + input * stride_input;
        const float* next = input + 1 < inputs ? row + stride_input : nullptr;
        store(panel + k * kTileColumns + col, Math::pack_columns(row, next, count));
      }
      for (Index k = 0; stride_output != 1 && k < depth; k += kLanes) {
        const Index input = k * Math::kValues;
        Vec square[kLanes];
        for (Index o = 0; o < kLanes; ++o)
          square[o] = o < count ? Math::pack_row(from + o * stride_output + input, inputs - input) : Vec{};
        transpose(square);
        for (Index i = 0; i < std::min(kLanes, depth - k); ++i) store(panel + (k + i) * kTileColumns + col, square[i]);
      }
    }
  }
};

template <class Math, class Out>
struct Product {
  const float *x, *bias;
  Out* y;
  Index rows, outputs, depth, x_stride;

  // The tiles of rows [row, end) for one panel. Past the last row, a tile computes that row again.
  template <int V>
  __attribute__((noinline)) void tiles(Index row, Index end, Index first, const float* panel) const {
    const Product self = *this;
    for (; row < end; row += kTileRows) {
      const float* left[kTileRows];
      Out* to[kTileRows];
      NORMVIT_UNROLL
      for (int p = 0; p < kTileRows; ++p) {
        const Index own = std::min(row + p, self.rows - 1);
        left[p] = self.x + own * self.x_stride, to[p] = self.y + own * self.outputs + first;
        NORMVIT_UNROLL
        for (Index col = 0; col < V * kLanes; col += 64 / sizeof(Out)) __builtin_prefetch(to[p] + col, 1);
      }
      Tile<Math, kTileRows, V> tile;
#pragma GCC unroll 2
      for (Index k = 0; k < self.depth; ++k) tile.add_row([&](int p) { return left[p] + k; }, panel + k * kTileColumns);
      NORMVIT_UNROLL
      for (int v = 0; v < V; ++v) {
        const Index count = self.outputs - first - v * kLanes;
        const Vec shift = self.bias ? load_some(self.bias + first + v * kLanes, count) : Vec{};
        NORMVIT_UNROLL
        for (int p = 0; p < kTileRows; ++p) {
          if (v + 1 < V || count >= kLanes) Math::write(to[p] + v * kLanes, tile.sums[p][v] + shift);
          else write_tail(to[p] + v * kLanes, tile.sums[p][v] + shift, count);
        }
      }
    }
  }

  NORMVIT_INLINE static void write_tail(Out* to, Vec sums, Index count) {
    Out whole[kLanes];
    Math::write(whole, sums);
    std::memcpy(to, whole, count * sizeof(Out));
  }
};

}  // namespace normvit::training
