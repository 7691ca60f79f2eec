// A linear layer's weight gradient: grad^T @ x, for a tall grad (rows, outputs) and x (rows, inputs).
#include "parallel.h"
#include "tensor.h"
#include "tile.h"

namespace normvit {
namespace {

// A block of the result, and the rows that pass through it at a time, sized so that all three parts stay in cache.
constexpr Index kBlockTiles = 32, kBlockInputs = 320, kDepth = 128, kMinTasks = 16;

// Copies `count` rows of `width` values into strips of Strip values a row, padded with zeros.
template <Index Strip>
void copy_strips(const float* from, Index row_stride, Index count, Index width, float* to) {
  for (Index r = 0; r < count; ++r, from += row_stride, to += Strip) {
    Index c = 0;
    for (; c + Strip <= width; c += Strip) std::memcpy(to + c * kDepth, from + c, Strip * sizeof(float));
    for (Index i = 0; c < width && i < Strip; ++i) to[c * kDepth + i] = c + i < width ? from[c + i] : 0;
  }
}

NORMVIT_INLINE void prefetch_row(const float* row, Index width) {
  for (Index c = 0; c < width; c += 16) __builtin_prefetch(row + c, 0, 2);
}

__attribute__((noinline)) void add_tile(const float* left, const float* right, Index depth, float* tile) {
  Vec sums[kTileRows][kVectors] = {};
#pragma GCC unroll 4
  for (Index k = 0; k < depth; ++k, left += kTileRows, right += kColumns)
    multiply_add(sums, [&](int p) { return left[p]; }, [&](int v) { return load(right + v * kLanes); });
  NORMVIT_UNROLL
  for (int i = 0; i < kTileRows * kVectors; ++i)
    store(tile + i * kLanes, load(tile + i * kLanes) + sums[i / kVectors][i % kVectors]);
}

void weight_gradient(int threads, const Tensor& grad, const Tensor& input, const Tensor& output) {
  const Shape shape = shape_of(grad, "grad", 2);
  const Index rows = shape[0], outputs = shape[1], inputs = shape_of(input, "x", 2)[1];
  const float *g = data<float>(grad, "grad", shape), *x = data<float>(input, "x", {rows, inputs});
  float* result = data<float>(output, "grad_weight", {outputs, inputs});

  const Index tiles = ceil_div(outputs, kTileRows), row_blocks = ceil_div(tiles, kBlockTiles);
  const Index columns = ceil_div(inputs, kColumns), col_blocks = ceil_div(columns, kBlockInputs / kColumns);
  const Index height = ceil_div(tiles, row_blocks) * kTileRows, width = ceil_div(columns, col_blocks) * kColumns;
  // A small result is split by rows as well; the splits are added in a fixed order.
  const Index blocks = row_blocks * col_blocks, splits = std::min(ceil_div(kMinTasks, blocks), ceil_div(rows, kDepth));
  const Scratch<float> partial(blocks * splits, height * width);
  const Scratch<float> strips(usable_threads(threads, blocks * splits), (height + width) * kDepth);

  parallel_for(threads, blocks * splits, [&](Index task, int thread) {
    const Index block = task % blocks, top = block / col_blocks * height, left = block % col_blocks * width;
    const Index block_rows = std::min(height, outputs - top), block_cols = std::min(width, inputs - left);
    const Index split = task / blocks, end = (split + 1) * rows / splits;
    float *sums = partial[task], *rights = strips[thread], *lefts = rights + width * kDepth;
    std::fill_n(sums, height * width, 0.0f);
    for (Index row = split * rows / splits; row < end && block_rows > 0 && block_cols > 0; row += kDepth) {
      const Index depth = std::min(kDepth, end - row);
      copy_strips<kTileRows>(g + row * outputs + top, outputs, depth, block_rows, lefts);
      copy_strips<kColumns>(x + row * inputs + left, inputs, depth, block_cols, rights);
      // The tiles share the fetching of the next rows, whose pieces lie too far apart for the hardware to foresee.
      const Index pace = ceil_div(kDepth, ceil_div(block_cols, kColumns) * ceil_div(block_rows, kTileRows));
      const Index last = std::min(end, row + 2 * kDepth);
      for (Index c = 0, ahead = row + depth; c < block_cols; c += kColumns)
        for (Index o = 0; o < block_rows; o += kTileRows) {
          for (const Index until = std::min(last, ahead + pace); ahead < until; ++ahead)
            prefetch_row(g + ahead * outputs + top, block_rows), prefetch_row(x + ahead * inputs + left, block_cols);
          add_tile(lefts + o * kDepth, rights + c * kDepth, depth, sums + c * height + o * kColumns);
        }
    }
  });

  parallel_for(threads, outputs, [&](Index o, int) {
    for_vectors(inputs, [&](Index i, auto lanes) {
      const Index block = o / height * col_blocks + i / width, c = i % width;
      const Index at = c / kColumns * kColumns * height + o % height * kColumns + c % kColumns;
      Vec total{};
      for (Index split = 0; split < splits; ++split) total += load(partial[split * blocks + block] + at);
      store(result + o * inputs + i, total, lanes);
    });
  });
}

}  // namespace

void bind_weight_gradient(nb::module_& m) { m.def("weight_gradient", weight_gradient, WithoutGil()); }

}  // namespace normvit
