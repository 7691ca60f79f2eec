// A linear layer's weight gradient in float32: grad^T @ x, for a tall grad (..., outputs) and x (..., inputs).
// With `bfloat16` the factors are rounded to that, and may be of either dtype.
#include "training/gradient_tiles.h"

namespace normvit::training {
namespace {

// A block of the result, and the words that pass through it at a time, sized so that all three parts stay in cache.
constexpr Index kBlockTiles = 32, kBlockInputs = 320, kDepth = 128, kMinTasks = 16;

template <class Math>
void multiply(int threads, const Factor g, const Factor x, Index rows, float* result) {
  const Index outputs = g.width, inputs = x.width, step = kDepth * Math::kValues;
  const Index tiles = ceil_div(outputs, kTileRows), row_blocks = ceil_div(tiles, kBlockTiles);
  const Index columns = ceil_div(inputs, kTileColumns), col_blocks = ceil_div(columns, kBlockInputs / kTileColumns);
  const Index height = ceil_div(tiles, row_blocks) * kTileRows, width = ceil_div(columns, col_blocks) * kTileColumns;
  // A small result is split by rows as well; the splits are added in a fixed order.
  // bfloat16 takes longer splits, as its products are faster and adding the splits is not.
  const Index blocks = row_blocks * col_blocks, min_rows = Math::kValues == 1 ? step : 3 * step;
  const Index splits = std::min(ceil_div(kMinTasks, blocks), ceil_div(rows, min_rows));
  const Layout left_layout{odd_cache_lines(height), kTileColumns}, right_layout{kTileColumns, kDepth * kTileColumns};
  const Scratch<float> partial(blocks * splits, height * width);
  const Scratch<float> copies(usable_threads(threads, blocks * splits), (left_layout.row_stride + width) * kDepth);

  parallel_for(threads, blocks * splits, [&](Index task, int thread) {
    const Index block = task % blocks, top = block / col_blocks * height, left = block % col_blocks * width;
    const Index block_rows = std::min(height, outputs - top), block_cols = std::min(width, inputs - left);
    const Index split = task / blocks, begin = split * rows / splits, end = (split + 1) * rows / splits;
    float *sums = partial[task], *rights = copies[thread], *lefts = rights + width * kDepth;
    for (Index row = begin; row < end && block_rows > 0 && block_cols > 0; row += step) {
      const Index next = std::min(end, row + step), depth = ceil_div(next - row, Math::kValues);
      g.copy<Math>(row, next, top, block_rows, left_layout, lefts);
      x.copy<Math>(row, next, left, block_cols, right_layout, rights);
      // Each tile prefetches a part of the next rows, which lie too far apart for the hardware's prefetcher.
      const Index pace = ceil_div(step, ceil_div(block_cols, kTileColumns) * ceil_div(block_rows, kTileRows));
      const Index last = std::min(end, next + step);
      for (Index c = 0, ahead = next; c < block_cols; c += kTileColumns)
        for (Index o = 0; o < block_rows; o += kTileRows) {
          for (const Index until = std::min(last, ahead + pace); ahead < until; ++ahead)
            g.prefetch(ahead, top, block_rows), x.prefetch(ahead, left, block_cols);
          add_tile<Math>(block_rows - o, block_cols - c, lefts + o, left_layout.row_stride, rights + c * kDepth, depth,
                         row == begin, sums + c * height + o * kTileColumns);
        }
    }
  });

  parallel_for(threads, outputs, [&](Index o, int) {
    const Index first_block = o / height * col_blocks, line = o % height * kTileColumns;
    for (Index col_block = 0, left = 0; left < inputs; ++col_block, left += width)
      for_vectors(std::min(width, inputs - left), [&](Index c, auto lanes) {
        const Index at = c / kTileColumns * kTileColumns * height + line + c % kTileColumns;
        Vec total{};
        for (Index split = 0; split < splits; ++split)
          total += load(partial[split * blocks + first_block + col_block] + at);
        store(result + o * inputs + left + c, total, lanes);
      });
  });
}

void weight_gradient(int threads, const Tensor& grad, const Tensor& input, bool bfloat16, const Tensor& output) {
  const Shape result_shape = shape_of(output, "grad_weight", 2);
  Shape grad_shape = shape_of(grad), x_shape = grad_shape;
  require(!grad_shape.empty(), "grad", "has the wrong number of axes");
  grad_shape.back() = result_shape[0], x_shape.back() = result_shape[1];
  const Factor g(grad, "grad", grad_shape, bfloat16), x(input, "x", x_shape, bfloat16);
  float* result = data<float>(output, "grad_weight", result_shape);
  with_arithmetic(bfloat16, [&]<class Math>(Math) { multiply<Math>(threads, g, x, grad.size() / g.width, result); });
}

const Bindings bindings([](nb::module_& m) { m.def("weight_gradient", weight_gradient, WithoutGil()); });

}  // namespace
}  // namespace normvit::training
