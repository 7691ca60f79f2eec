// What the kernels share that take a block of rows through several products while it is in cache.
#pragma once

#include "training/gradient_tiles.h"
#include "training/linear_tiles.h"

namespace normvit::training {

// The words in a column of a block.
constexpr Index kBlockDepth = 96;

// A whole weight, packed.
template <class Math>
struct Panels {
  Index outputs, depth;
  Scratch<float> packed;

  Panels(int threads, const Weight weight)
      : outputs(weight.outputs),
        depth(weight.inputs / Math::kValues),
        packed(ceil_div(outputs, kTileColumns), depth * kTileColumns) {
    parallel_for(threads, ceil_div(outputs, kTileColumns),
                 [&](Index i, int) { weight.pack<Math>(i * kTileColumns, depth, packed[i]); });
  }

  Index width(Index first) const { return std::min(kTileColumns, outputs - first); }

  // Writes the outputs of the panel that starts at `first` to y, whose rows are `stride` apart.
  template <class Out>
  void multiply(Index first, const float* x, Index rows, const float* bias, Out* y, Index stride) const {
    const Product<Math, Out> product{x, bias ? bias + first : nullptr, y, rows, stride, depth, depth};
    with_constant<kTileVectors>(width(first) / kLanes, [&](auto V) {
      product.template tiles<decltype(V)::value>(0, rows, 0, packed[first / kTileColumns]);
    });
  }

  // Writes all outputs of `rows` rows, from `row` on, to a tensor of either dtype.
  void multiply(const float* x, Index row, Index rows, const Factor y) const {
    const auto run = [&]<class Out>(Out) {
      Out* to = static_cast<Out*>(const_cast<void*>(y.values)) + row * outputs;
      for (Index first = 0; first < outputs; first += kTileColumns)
        multiply(first, x, rows, nullptr, to + first, outputs);
    };
    y.is_float ? run(float{}) : run(typename Math::Value{});
  }
};

// Returns, in row 0, the total of `size` floats over the blocks; `size` is whole vectors. body(block, thread, is_first,
// sums) adds a block's part to `sums`, or writes all of it if `is_first`.
// Runs of blocks are added in order, a team's at a time, so that the sums stay in cache and no bit depends on the team.
template <class Body>
Scratch<float> sum_over_blocks(int threads, Index blocks, Index size, Body body) {
  constexpr Index kMaxRuns = 32, kChunk = 8192;
  const Index runs = std::min(ceil_div(blocks, 2), kMaxRuns), team = usable_threads(threads, runs);
  Scratch<float> sums(team + 1, size);
  for (Index done = 0; done < runs; done += team) {
    const Index count = std::min(team, runs - done);
    parallel_for(threads, count, [&](Index i, int thread) {
      const Index begin = (done + i) * blocks / runs, end = (done + i + 1) * blocks / runs;
      for (Index block = begin; block < end; ++block) body(block, thread, block == begin, sums[done + i ? i + 1 : 0]);
    });
    parallel_for(threads, ceil_div(size, kChunk), [&](Index chunk, int) {
      const Index end = std::min(size, (chunk + 1) * kChunk);
      for (Index i = done ? 0 : 1; i < count; ++i) {
        float *total = sums[0], *part = sums[i + 1];
        for (Index at = chunk * kChunk; at < end; at += kLanes) accumulate(total + at, load(part + at));
      }
    });
  }
  return sums;
}

}  // namespace normvit::training
