// A dense convolution, as a linear layer whose tokens are patches. A block's patches are gathered in cache.
#include "steps/steps.h"

namespace normvit::steps {
namespace {

struct Conv : Step {
  const std::vector<Layer> parts;
  const Index size, stride, padding, part_rows;
  const Activation activation;

  Conv(std::vector<Layer> parts_, Index size_, Index stride_, Index padding_, Activation activation_)
      : Step(parts_[0]->inputs * parts_.size() / (size_ * size_)), parts(std::move(parts_)), size(size_),
        stride(stride_), padding(padding_), part_rows(size / parts.size()), activation(activation_) {
    for (const Layer& part : parts)
      require_fit(part->inputs == part_rows * size * channels && part->outputs == parts[0]->outputs);
  }

  bool works_in_place() const override { return false; }

  MapShape output_shape(MapShape input) const override {
    if (std::min(input.height, input.width) + 2 * padding < size)
      throw std::invalid_argument("x is smaller than the filter");
    const auto side = [&](Index length) { return (length + 2 * padding - size) / stride + 1; };
    return {input.images, side(input.height), side(input.width), parts[0]->outputs};
  }

  // Writes the (part_rows, size, channels) patch whose corner is (top, left), and up to a vector past its end.
  void gather(const float* image, MapShape shape, Index top, Index left, float* to) const {
    const Index run = size * channels;
    const Index before = std::clamp<Index>(-left, 0, size) * channels;
    const Index inside = std::clamp<Index>(shape.width - left, 0, size) * channels - before;
    for (Index y = top; y < top + part_rows; ++y, to += run) {
      const bool on_the_map = y >= 0 && y < shape.height;
      if (!on_the_map || inside < run)
        for (Index i = 0; i < run; i += kLanes) store(to + i, Vec{});
      if (!on_the_map) continue;
      const float* from = image + (y * shape.width + left) * channels + before;
      for_vectors(inside, [=](Index i, auto lanes) { store(to + before + i, load(from + i, lanes)); });
    }
  }

  // Writes `count` patches of one line of the output, the first of which has its corner at (top, left).
  void gather_line(const float* image, MapShape shape, Index top, Index left, Index count, Map to) const {
    const Index run = size * channels, line = shape.width * channels, rows = part_rows;
    // Whole vectors are copied from a patch that lies on the map, unless the last would reach past its line.
    const Index last_start = top >= 0 && top + rows <= shape.height ? line - whole_vectors(run) : -1;
    const Index start = left * channels, step = stride * channels;
    Index begin = 0, end = count;
    for (; begin < end && start + begin * step < 0; ++begin)
      gather(image, shape, top, left + begin * stride, to.at(begin));
    for (; begin < end && start + (end - 1) * step > last_start; --end)
      gather(image, shape, top, left + (end - 1) * stride, to.at(end - 1));
    for_row_groups(begin, end, [&]<int R>(Index t, Constant<R>) NORMVIT_INLINE_LAMBDA {
      const float* from = image + top * line + start + t * step;
      for (float *row = to.at(t), *last = row + rows * run; row != last; row += run, from += line)
        for (Index i = 0; i < run; i += kLanes) {
          NORMVIT_EACH_ROW store(row + r * to.pixel_stride + i, load(from + r * step + i));
        }
    });
  }

  void run(int threads, Workspace& workspace, MapShape shape, const float* x, float* y) const override {
    const MapShape out = output_shape(shape);
    for_blocks(threads, workspace, out, {parts[0]->inputs, 0}, [&](const Block& block) {
      Output sum{Map::rows(y + block.first_pixel * out.channels, out.channels)};
      for (std::size_t part = 0; part < parts.size(); ++part) {
        const Input patches =
            block.first.produce(block.threads, *parts[part], block.pixels, [&](Index first, Index count, Map to) {
              const Index line = block.first_line + first / out.width;
              Index image = line / out.height, row = line % out.height, column = first % out.width;
              for (Index t = 0, taken; t < count; t += taken, column = 0) {
                taken = std::min(count - t, out.width - column);
                gather_line(x + image * shape.area() * channels, shape, row * stride - padding + part * part_rows,
                            column * stride - padding, taken, to.from(t));
                if (++row == out.height) row = 0, ++image;
              }
            });
        if (part + 1 == parts.size()) sum.activation = activation;
        multiply(block.threads, *parts[part], patches, sum, parts[(part + 1) % parts.size()].get());
        sum.residual = sum.to.values;
      }
    });
  }
};

}  // namespace

SharedStep make_conv(std::vector<Layer> parts, Index size, Index stride, Index padding, Activation activation) {
  require_fit(!parts.empty() && size > 0 && size % parts.size() == 0 && stride > 0 && padding >= 0 && padding < size);
  return std::make_shared<Conv>(std::move(parts), size, stride, padding, activation);
}

}  // namespace normvit::steps
