// A linear layer's weight gradient in float32: grad^T @ x, for a tall grad (..., outputs) and x (..., inputs).
// With `bfloat16` the factors are rounded to that, and may be of either dtype.
#include "parallel.h"
#include "tensor.h"
#include "tile.h"

namespace normvit {
namespace {

// A block of the result, and the words that pass through it at a time, sized so that all three parts stay in cache.
constexpr Index kBlockTiles = 32, kBlockInputs = 320, kDepth = 128, kMinTasks = 16;

// Where a word of a copied block goes: rows are `row_stride` apart, and runs of kColumns words `strip_stride` apart.
struct Layout {
  Index row_stride, strip_stride;
};

// One factor, (rows, width), of either dtype.
struct Factor {
  const void* values;
  Index width;
  bool is_float;

  Factor(const Tensor& tensor, const char* name, const Shape& shape, bool bfloat16)
      : width(shape.back()), is_float(!bfloat16 || holds<float>(tensor)) {
    values = is_float ? (void*)data<float>(tensor, name, shape) : (void*)data<BFloat16>(tensor, name, shape);
  }

  // Copies the rows [row, end) of `cols` columns from `first` on as words, padded with zeros to whole vectors.
  template <class Words>
  void copy(Index row, Index end, Index first, Index cols, Layout layout, float* to) const {
    const auto run = [=, width = width](const auto* from) {
      float* line = to;
      from += row * width + first;
      for (Index r = row; r < end; r += Words::kValues, from += Words::kValues * width, line += layout.row_stride) {
        const auto* next = r + 1 < end ? from + width : nullptr;
        for (Index strip = 0; strip * kColumns < cols; ++strip) {
          float* words = line + strip * layout.strip_stride;
          const Index left = strip * kColumns;
          NORMVIT_UNROLL
          for (int v = 0; v < kVectors; ++v, words += kLanes) {
            const Index c = left + v * kLanes;
            if (next && c + kLanes <= cols) store(words, Words::across(from + c, from + width + c, kLanes));
            else if (c < cols) store(words, Words::across(from + c, next ? next + c : nullptr, cols - c));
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

template <class Words, int P, int V>
__attribute__((noinline)) void add_tile(const float* left, Index left_stride, const float* right, Index depth,
                                        bool first, float* tile) {
  Vec sums[P][V] = {};
#pragma GCC unroll 2
  for (Index k = 0; k < depth; ++k, left += left_stride, right += kColumns)
    multiply_words<Words>(sums, [&](int p) { return left + p; }, right);
  NORMVIT_UNROLL
  for (int i = 0; i < P * V; ++i) {
    float* to = tile + i / V * kColumns + i % V * kLanes;
    store(to, first ? sums[i / V][i % V] : load(to) + sums[i / V][i % V]);
  }
}

template <class Words>
void multiply(int threads, const Factor g, const Factor x, Index rows, float* result) {
  const Index outputs = g.width, inputs = x.width, step = kDepth * Words::kValues;
  const Index tiles = ceil_div(outputs, kTileRows), row_blocks = ceil_div(tiles, kBlockTiles);
  const Index columns = ceil_div(inputs, kColumns), col_blocks = ceil_div(columns, kBlockInputs / kColumns);
  const Index height = ceil_div(tiles, row_blocks) * kTileRows, width = ceil_div(columns, col_blocks) * kColumns;
  // A small result is split by rows as well; the splits are added in a fixed order.
  // Adding them weighs more against bfloat16's faster products, which so take longer splits.
  const Index blocks = row_blocks * col_blocks, min_rows = Words::kValues == 1 ? step : 3 * step;
  const Index splits = std::min(ceil_div(kMinTasks, blocks), ceil_div(rows, min_rows));
  // An odd number of cache lines a row, so that a column does not crowd into a few of the cache's sets.
  const Layout left_layout{(ceil_div(height, 16) | 1) * 16, kColumns}, right_layout{kColumns, kDepth * kColumns};
  const Scratch<float> partial(blocks * splits, height * width);
  const Scratch<float> copies(usable_threads(threads, blocks * splits), (left_layout.row_stride + width) * kDepth);

  parallel_for(threads, blocks * splits, [&](Index task, int thread) {
    const Index block = task % blocks, top = block / col_blocks * height, left = block % col_blocks * width;
    const Index block_rows = std::min(height, outputs - top), block_cols = std::min(width, inputs - left);
    const Index split = task / blocks, begin = split * rows / splits, end = (split + 1) * rows / splits;
    float *sums = partial[task], *rights = copies[thread], *lefts = rights + width * kDepth;
    for (Index row = begin; row < end && block_rows > 0 && block_cols > 0; row += step) {
      const Index next = std::min(end, row + step), depth = ceil_div(next - row, Words::kValues);
      g.copy<Words>(row, next, top, block_rows, left_layout, lefts);
      x.copy<Words>(row, next, left, block_cols, right_layout, rights);
      // The tiles share the fetching of the next rows, whose pieces lie too far apart for the hardware to foresee.
      const Index pace = ceil_div(step, ceil_div(block_cols, kColumns) * ceil_div(block_rows, kTileRows));
      const Index last = std::min(end, next + step);
      for (Index c = 0, ahead = next; c < block_cols; c += kColumns)
        for (Index o = 0; o < block_rows; o += kTileRows) {
          for (const Index until = std::min(last, ahead + pace); ahead < until; ++ahead)
            g.prefetch(ahead, top, block_rows), x.prefetch(ahead, left, block_cols);
          with_constant<kTileRows / 2>(std::min<Index>(kTileRows / 2, ceil_div(block_rows - o, 2)), [&](auto pairs) {
            with_constant<kVectors>(std::min<Index>(kVectors, ceil_div(block_cols - c, kLanes)), [&](auto V) {
              add_tile<Words, 2 * decltype(pairs)::value, decltype(V)::value>(
                  lefts + o, left_layout.row_stride, rights + c * kDepth, depth, row == begin,
                  sums + c * height + o * kColumns);
            });
          });
        }
    }
  });

  parallel_for(threads, outputs, [&](Index o, int) {
    const Index first_block = o / height * col_blocks, line = o % height * kColumns;
    for (Index col_block = 0, left = 0; left < inputs; ++col_block, left += width)
      for_vectors(std::min(width, inputs - left), [&](Index c, auto lanes) {
        const Index at = c / kColumns * kColumns * height + line + c % kColumns;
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
  with_words(bfloat16, [&]<class Words>(Words) { multiply<Words>(threads, g, x, grad.size() / g.width, result); });
}

}  // namespace

void bind_weight_gradient(nb::module_& m) { m.def("weight_gradient", weight_gradient, WithoutGil()); }

}  // namespace normvit
