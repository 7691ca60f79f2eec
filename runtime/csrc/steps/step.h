// A step is one fused part of a model. Steps cut a map into blocks of lines, and take each block through several
// layers while it is in cache. No cut changes a sum's order, so results do not depend on the thread count.
#pragma once

#include <array>

#include "parallel.h"
#include "product/linear.h"

namespace normvit::steps {

using namespace product;

// The buffer that holds a block's input to a linear layer, as floats and, unless that is float32, rounded.
class Staging {
 public:
  void reserve(Index tokens, Index channels) {
    // The spare panel lets a producer end on a whole vector wherever it starts.
    stride_ = whole_panels(channels) + kPanel;
    values_.reserve(tokens * stride_), codes_.reserve(tokens * stride_ * 2), scales_.reserve(tokens);
  }
  Map map() { return Map::rows(values_.data(), stride_); }

  // The tokens that were written to map(), as `layer` reads them.
  Input input(int threads, const Linear& layer, Index count) {
    if (!layer.is_float32())
      for_shares(threads, count,
                 [&](Index first, Index end) { quantize_to(layer, map().from(first), first, end - first); });
    return view(layer, count);
  }

  // The tokens that producer(first, count, to) writes. Unless the layer is float32, they are rounded a few at a
  // time, as they are made, so their floats never leave the first-level cache.
  template <class Producer>
  Input produce(int threads, const Linear& layer, Index count, Producer producer) {
    for_shares(threads, count, [&](Index begin, Index end) {
      for (Index first = begin; first < end; first += kTokensAtOnce) {
        const Index tokens = std::min(kTokensAtOnce, end - first);
        const Map to = map().from(layer.is_float32() ? first : begin);
        producer(first, tokens, to);
        if (!layer.is_float32()) quantize_to(layer, to, first, tokens);
      }
    });
    return view(layer, count);
  }

 private:
  template <class Body>
  static void for_shares(int threads, Index count, Body body) {
    const Index shares = std::min<Index>(threads, count);
    parallel_for(threads, shares, [&](Index i, int) { body(i * count / shares, (i + 1) * count / shares); });
  }
  Index code_stride(const Linear& layer) const { return layer.is_int8() ? stride_ : 2 * stride_; }
  void quantize_to(const Linear& layer, Map from, Index first, Index count) {
    const Index stride = code_stride(layer);
    quantize(layer, from, count, codes_.data() + first * stride, stride, scales_.data() + first);
  }
  Input view(const Linear& layer, Index count) const {
    if (!layer.is_float32()) return {codes_.data(), count, code_stride(layer), scales_.data()};
    return {reinterpret_cast<const unsigned char*>(values_.data()), count, stride_ * 4, nullptr};
  }

  Index stride_ = 0;
  Buffer<float> values_;
  Buffer<std::uint8_t> codes_;
  Buffer<TokenScale> scales_;
};

// Memory that steps reuse from call to call. One call uses it at a time.
struct Workspace {
  // Maps between steps, and maps between the phases of one step.
  Buffer<float> between[2], hidden[2];
  Buffer<float> line_moments, instance_view, contexts;
  std::vector<std::array<Staging, 2>> staging_by_thread;
};

// Some whole lines of a map, and the threads that may share their work.
struct Block {
  Index first_line, lines, first_pixel, pixels;
  int threads;
  Staging &first, &second;
};

// A block of about this many pixels stays in a core's cache, and still uses each weight often enough to hide its fetch.
constexpr Index kBlockPixels = 96;
// With fewer pixels than this for each thread, the threads share one block and split each layer's outputs instead.
constexpr Index kLeastPixelsPerThread = 48;

// Calls body(block) over the map. The block's two stagings take tokens of the two numbers of `channels`.
template <class Body>
void for_blocks(int threads, Workspace& workspace, MapShape shape, std::array<Index, 2> channels, Body body) {
  const Index lines = shape.lines();
  const bool shared = lines < threads || shape.pixels() < threads * kLeastPixelsPerThread;
  const Index rounds = ceil_div(lines, threads * ceil_div(kBlockPixels, shape.width));
  const Index blocks = shared ? 1 : std::min(lines, rounds * threads);
  const std::size_t team = usable_threads(threads, blocks);
  auto& stagings = workspace.staging_by_thread;
  if (stagings.size() < team) stagings.resize(team);
  for (std::size_t thread = 0; thread < team; ++thread)
    for (int i = 0; i < 2; ++i) stagings[thread][i].reserve(ceil_div(lines, blocks) * shape.width, channels[i]);
  parallel_for(threads, blocks, [&](Index index, int thread) {
    const Index first = index * lines / blocks, count = (index + 1) * lines / blocks - first;
    body(Block{first, count, first * shape.width, count * shape.width, shared ? threads : 1, stagings[thread][0],
               stagings[thread][1]});
  });
}

struct Step {
  explicit Step(Index channels_) : channels(channels_) {}
  virtual ~Step() = default;

  // The number of input channels.
  const Index channels;
  virtual bool works_in_place() const { return true; }
  virtual MapShape output_shape(MapShape input) const { return input; }
  // x and y are dense. They may be the same memory if the step works in place.
  virtual void run(int threads, Workspace& workspace, MapShape shape, const float* x, float* y) const = 0;
};

using SharedStep = std::shared_ptr<const Step>;
using Layer = std::shared_ptr<const Linear>;

}  // namespace normvit::steps
