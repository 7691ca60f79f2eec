// The parts of grad^T @ x in training: copying a block of a factor, and adding one tile of the product.
#pragma once

#include "bindings/tensor.h"

namespace normvit::training {

// The strides of a copied block: between its rows, and between its strips of kTileColumns words.
struct Layout {
  Index row_stride, strip_stride;
};

// One factor, (rows, width), of either dtype.
struct Factor {
  const void* values;
  Index width;
  bool is_float;

  template <class T>
  Factor(const T* values_, Index width_) : values(values_), width(width_), is_float(std::is_same_v<T, float>) {}
  Factor(const Tensor& tensor, const char* name, const Shape& shape, bool bfloat16)
      : width(shape.back()), is_float(!bfloat16 || holds<float>(tensor)) {
    values = is_float ? (void*)data<float>(tensor, name, shape) : (void*)data<BFloat16>(tensor, name, shape);
  }

  // Copies the rows [row, end) as words that run along each row. The width must fill whole vectors of words.
  template <class Math>
  void copy_rows(Index row, Index end, float* to) const {
    const auto run = [=, width = width](const auto* from) {
      constexpr Index step = kLanes * Math::kValues;
      for (Index at = 0; at < (end - row) * width; at += step)
        store(to + at / Math::kValues, Math::pack_row(from + row * width + at, step));
    };
    is_float ? run(static_cast<const float*>(values)) : run(static_cast<const BFloat16*>(values));
  }

  // Copies the rows [row, end) of `cols` columns from `first` on as words, padded with zeros to whole vectors.
  template <class Math>
  void copy(Index row, Index end, Index first, Index cols, Layout layout, float* to) const {
    const auto run = [=, width = width](const auto* from) {
      float* line = to;
      from += row * width + first;
      for (Index r = row; r < end; r += Math::kValues, from += Math::kValues * width, line += layout.row_stride) {
        const auto* next = r + 1 < end ? from + width : nullptr;
        for (Index strip = 0; strip * kTileColumns < cols; ++strip) {
          float* words = line + strip * layout.strip_stride;
          const Index left = strip * kTileColumns;
          NORMVIT_UNROLL
          for (int v = 0; v < kTileVectors; ++v, words += kLanes) {
            const Index c = left + v * kLanes;
            if (next && c + kLanes <= cols) store(words, Math::pack_columns(from + c, from + width + c, kLanes));
            else if (c < cols) store(words, Math::pack_columns(from + c, next ? next + c : nullptr, cols - c));
          }
        }
      }
    };
    is_float ? run(static_cast<const float*>(values)) : run(static_cast<const BFloat16*>(values));
  }

  NORMVIT_INLINE void prefetch(Index row, Index first, Index cols) const {
    const Index size = is_float ? 4 : 2;
    const char* from = static_cast<const char*>(values) + (row * width + first) * size;
    for (Index byte = 0; byte < cols * size; byte += 64) __builtin_prefetch(from + byte, 0, 2);
  }
};

template <class Math, int P, int V>
__attribute__((noinline)) void add_sized_tile(const float* left, Index left_stride, const float* right, Index depth,
                                              bool first, float* out) {
  Tile<Math, P, V> tile;
#pragma GCC unroll 2
  for (Index k = 0; k < depth; ++k, left += left_stride, right += kTileColumns)
    tile.add_row([&](int p) { return left + p; }, right);
  tile.for_each([&](int p, Index c, Vec sum) NORMVIT_INLINE_LAMBDA {
    float* to = out + p * kTileColumns + c;
    store(to, first ? sum : load(to) + sum);
  });
}

// Adds left^T @ right to the tile at `out`, or writes it if `first`. The result has `rows` by `cols` from there on.
template <class Math>
NORMVIT_INLINE void add_tile(Index rows, Index cols, const float* left, Index left_stride, const float* right,
                             Index depth, bool first, float* out) {
  with_constant<kTileRows / 2>(std::min<Index>(kTileRows / 2, ceil_div(rows, 2)), [&](auto pairs) {
    with_constant<kTileVectors>(std::min<Index>(kTileVectors, ceil_div(cols, kLanes)), [&](auto V) {
      add_sized_tile<Math, 2 * decltype(pairs)::value, decltype(V)::value>(left, left_stride, right, depth, first, out);
    });
  });
}

}  // namespace normvit::training
