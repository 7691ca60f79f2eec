// Depthwise filters over (N, H, W, C), a different size for each group of channels: the core of MVTM.
// y = filters(scale * activation(x) + shift) + bias, with `affine` holding the rows (scale, shift, bias).
//
// `layout` has four numbers a group: channels, rows, cols, and the length of a 1 x k strip that follows (or 0).
// `taps` has each group's (channels, rows, cols) filter, then its (channels, k) strip.
#include "activation.h"
#include "bindings/tensor.h"
#include "training/plane.h"

namespace normvit {
namespace {

// One vector of channels within a group.
struct Block {
  Index channel, lanes, rows, cols, strip, filter_offset, strip_offset;

  Index taps() const { return rows * cols + strip; }
  Filter filter(Vec* taps) const { return {taps, rows, cols}; }
  Filter strip_filter(Vec* taps) const { return {taps + rows * cols, 1, strip}; }
  // Where a lane's tap lies in the flat tensor.
  Index source(Index lane, Index tap) const {
    const Index size = rows * cols;
    return tap < size ? filter_offset + lane * size + tap : strip_offset + lane * strip + tap - size;
  }
  void gather(const float* flat, Vec* to) const {
    std::fill_n(reinterpret_cast<float*>(to), taps() * kLanes, 0.0f);
    for (Index lane = 0; lane < lanes; ++lane)
      for (Index tap = 0; tap < taps(); ++tap) reinterpret_cast<float*>(to + tap)[lane] = flat[source(lane, tap)];
  }
  Vec per_channel(const float* row) const { return load(row + channel, Tail{lanes}); }
};

// The work, cut into tasks: one block over a run of bands. The cut depends on the shape alone.
struct Tiling {
  static constexpr Index kBandPixels = 3200, kMinTasks = 32;
  Shape shape;
  Index N, H, W, C, tap_count = 0, max_taps = 0, halo = 0, band_rows, bands, runs;
  std::vector<Block> blocks;

  Tiling(const Tensor& x, const std::vector<Index>& layout) : shape(shape_of(x, "x", 4)) {
    require(x.size() > 0, "x", "is empty");
    require(layout.size() % 4 == 0, "layout", "needs four numbers a group");
    N = shape[0], H = shape[1], W = shape[2], C = shape[3];
    Index channel = 0;
    for (std::size_t at = 0; at < layout.size(); at += 4) {
      const Index channels = layout[at], rows = layout[at + 1], cols = layout[at + 2], strip = layout[at + 3];
      require(channels > 0 && channels <= C - channel, "layout", "does not add up to the channels of x");
      require(rows % 2 == 1 && cols % 2 == 1 && (strip == 0 || strip % 2 == 1) && std::max({rows, cols, strip}) < 4096,
              "layout", "needs odd filter sizes below 4096");
      const Index size = rows * cols;
      for (Index c = 0; c < channels; c += kLanes)
        blocks.push_back({channel + c, std::min(kLanes, channels - c), rows, cols, strip, tap_count + c * size,
                          tap_count + channels * size + c * strip});
      channel += channels, tap_count += channels * (size + strip);
      max_taps = std::max(max_taps, size + strip), halo = std::max(halo, rows / 2);
    }
    require(channel == C, "layout", "does not add up to the channels of x");
    band_rows = ceil_div(H, ceil_div(H, std::max(kBandPixels / W, 4 * halo + 4)));
    bands = ceil_div(H, band_rows);
    runs = std::min(N * bands, ceil_div(kMinTasks, blocks.size()));
  }

  Index tasks() const { return runs * blocks.size(); }
  Index block_of(Index task) const { return task % blocks.size(); }
  Index plane_space() const { return Plane::space_for(std::min(H, band_rows + 2 * halo), W); }

  // Calls body(offset of the image's block, band, band with the rows its filter reaches).
  template <class Body>
  void for_bands(Index task, Body body) const {
    const Block& block = blocks[block_of(task)];
    const Index run = task / blocks.size(), reach = block.rows / 2;
    for (Index i = run * N * bands / runs; i < (run + 1) * N * bands / runs; ++i) {
      const Index top = i % bands * band_rows, bottom = std::min(H, top + band_rows);
      body(i / bands * H * W * C + block.channel, Rows{top, bottom},
           Rows{std::max<Index>(0, top - reach), std::min(H, bottom + reach)});
    }
  }

  // Calls body(the plane's vector, its offset in the image, lanes) over `rows`.
  template <class Body>
  NORMVIT_INLINE void for_pixels(const Block& block, const Plane plane, Rows rows, Body body) const {
    for_vectors(block.lanes, [&, width = W, channels = C](Index, auto lanes) NORMVIT_INLINE_LAMBDA {
      for (Index y = rows.begin; y < rows.end; ++y) {
        Vec* row = plane.row(y);
        for (Index x = 0; x < width; ++x) body(row[x], (y * width + x) * channels, lanes);
      }
    });
  }

  // Neighbouring pixels lie too far apart for the hardware's prefetcher.
  NORMVIT_INLINE static void prefetch(const void* at, Index pixel_stride_bytes) {
    __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<std::uintptr_t>(at) + 12 * pixel_stride_bytes));
  }

  // plane = transform(image), over the plane's rows.
  template <class T, class Transform>
  void read(const Block& block, const T* image, const Plane& plane, Transform transform) const {
    for_pixels(block, plane, plane.rows, [=, C = C](Vec& to, Index at, auto lanes) NORMVIT_INLINE_LAMBDA {
      prefetch(image + at, C * sizeof(T));
      to = transform(load(image + at, lanes));
    });
  }
};

template <bool SquaredRelu>
NORMVIT_INLINE Vec activated(Vec x) {
  return SquaredRelu ? squared_relu(x) : x;
}

// Calls body with a value of x's element type, and with whether the activation is "squared_relu" as a constant.
template <class Body>
void with_dtype_and_activation(const Tensor& x, const std::string& name, Body body) {
  require(name == "none" || name == "squared_relu", "activation", "must be none or squared_relu");
  with_dtype(x, "x", [&](auto value) {
    name == "none" ? body(value, std::false_type{}) : body(value, std::true_type{});
  });
}

void forward(int threads, const Tensor& input, const Tensor& flat_taps, const Tensor& affine_rows,
             const std::vector<Index>& layout, const std::string& activation, const Tensor& output) {
  const Tiling tiling(input, layout);
  const Index W = tiling.W, C = tiling.C, space = tiling.plane_space();
  const float* flat = data<float>(flat_taps, "taps", {tiling.tap_count});
  const float* affine = data<float>(affine_rows, "affine", {3, C});
  const Scratch<Vec> scratch(usable_threads(threads, tiling.tasks()), 2 * space + tiling.max_taps);

  with_dtype_and_activation(input, activation, [&]<class T, bool SquaredRelu>(T, std::bool_constant<SquaredRelu>) {
    const T* x = data<T>(input, "x", tiling.shape);
    T* y = data<T>(output, "y", tiling.shape);
    parallel_for(threads, tiling.tasks(), [&](Index task, int thread) {
      const Block& block = tiling.blocks[tiling.block_of(task)];
      Vec *a = scratch[thread], *b = a + space, *taps = b + space;
      const Vec scale = block.per_channel(affine), shift = block.per_channel(affine + C);
      const Vec bias = block.per_channel(affine + 2 * C);
      block.gather(flat, taps);
      tiling.for_bands(task, [&](Index image, Rows band, Rows reach) {
        const Plane in(a, reach, W, block.cols);
        Plane out(b, band, W, block.strip);
        tiling.read(block, x + image, in, [=](Vec v) { return scale * activated<SquaredRelu>(v) + shift; });
        convolve(in, block.filter(taps), out);
        if (block.strip) {
          const Plane middle = out;
          out = Plane(a, band, W, 0);
          convolve(middle, block.strip_filter(taps), out);
        }
        tiling.for_pixels(block, out, band, [=, to = y + image](const Vec& value, Index at, auto lanes) {
          Tiling::prefetch(to + at, C * sizeof(T));
          store(to + at, value + bias, lanes);
        });
      });
    });
  });
}

void backward(int threads, const Tensor& grad, const Tensor& input, const Tensor& flat_taps, const Tensor& affine_rows,
              const std::vector<Index>& layout, const std::string& activation, const Tensor& grad_input,
              const Tensor& grad_taps, const Tensor& grad_affine) {
  const Tiling tiling(input, layout);
  const Index W = tiling.W, C = tiling.C, space = tiling.plane_space();
  const float* flat = data<float>(flat_taps, "taps", {tiling.tap_count});
  const float* affine = data<float>(affine_rows, "affine", {3, C});
  float* flat_gradient = data<float>(grad_taps, "grad_taps", {tiling.tap_count});
  float* affine_gradient = data<float>(grad_affine, "grad_affine", {3, C});
  const Scratch<Vec> scratch(usable_threads(threads, tiling.tasks()), 3 * space + 2 * tiling.max_taps);
  // A task's gradients: the three affine rows, then the taps.
  const Scratch<Vec> partial(tiling.tasks(), 3 + tiling.max_taps);

  with_dtype_and_activation(input, activation, [&]<class T, bool SquaredRelu>(T, std::bool_constant<SquaredRelu>) {
    const T *x = data<T>(input, "x", tiling.shape), *g = data<T>(grad, "grad", tiling.shape);
    T* dx = data<T>(grad_input, "grad_x", tiling.shape);
    parallel_for(threads, tiling.tasks(), [&](Index task, int thread) {
      const Index index = tiling.block_of(task);
      const Block& block = tiling.blocks[index];
      Vec *a = scratch[thread], *b = a + space, *c = b + space, *taps = c + space, *flipped = taps + tiling.max_taps;
      Vec *sums = partial[index * tiling.runs + task / tiling.blocks.size()], *tap_sums = sums + 3;
      const Vec scale = block.per_channel(affine), shift = block.per_channel(affine + C);
      std::fill_n(reinterpret_cast<float*>(sums), (3 + block.taps()) * kLanes, 0.0f);
      block.gather(flat, taps);
      // Gradients flow back through the flipped filters.
      const Index size = block.filter(taps).size();
      for (Index i = 0; i < block.taps(); ++i) flipped[i] = taps[i < size ? size - 1 - i : size + block.taps() - 1 - i];

      tiling.for_bands(task, [&](Index image, Rows band, Rows reach) {
        const Plane in(a, reach, W, block.cols);
        Plane upstream(b, reach, W, block.strip ? block.strip : block.cols);
        tiling.read(block, x + image, in, [=](Vec v) { return scale * activated<SquaredRelu>(v) + shift; });
        tiling.read(block, g + image, upstream, [](Vec v) { return v; });
        Vec grad_scale{}, grad_shift{}, grad_bias{};
        tiling.for_pixels(block, upstream, band, [&](const Vec& value, Index, auto) { grad_bias += value; });
        if (block.strip) {
          const Plane middle(c, band, W, block.strip);
          convolve(in, block.filter(taps), middle);
          add_filter_gradient(middle, upstream, band, block.strip_filter(tap_sums));
          const Plane before_strip(c, reach, W, block.cols);
          convolve(upstream, block.strip_filter(flipped), before_strip);
          upstream = before_strip;
        }
        add_filter_gradient(in, upstream, band, block.filter(tap_sums));
        const Plane grad_in(a, band, W, 0);
        convolve(upstream, block.filter(flipped), grad_in);
        const T* from = x + image;
        T* to = dx + image;
        tiling.for_pixels(block, grad_in, band, [&, from, to, C, scale](const Vec& value, Index at, auto lanes) {
          Tiling::prefetch(from + at, C * sizeof(T));
          Tiling::prefetch(to + at, C * sizeof(T));
          const Vec v = load(from + at, lanes);
          grad_scale += value * activated<SquaredRelu>(v);
          grad_shift += value;
          store(to + at, SquaredRelu ? scale * value * 2 * relu(v) : scale * value, lanes);
        });
        sums[0] += grad_scale, sums[1] += grad_shift, sums[2] += grad_bias;
      });
    });
  });

  parallel_for(threads, tiling.blocks.size(), [&](Index index, int) {
    const Block& block = tiling.blocks[index];
    for (Index i = 0; i < 3 + block.taps(); ++i) {
      Vec total{};
      for (Index run = 0; run < tiling.runs; ++run) total += partial[index * tiling.runs + run][i];
      if (i < 3) store(affine_gradient + i * C + block.channel, total, Tail{block.lanes});
      for (Index lane = 0; i >= 3 && lane < block.lanes; ++lane) flat_gradient[block.source(lane, i - 3)] = total[lane];
    }
  });
}

const Bindings bindings([](nb::module_& m) {
  m.def("depthwise_forward", forward, WithoutGil());
  m.def("depthwise_backward", backward, WithoutGil());
});

}  // namespace
}  // namespace normvit
