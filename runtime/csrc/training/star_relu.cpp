// StarReLU: y = scale * relu(x)^2 + bias, with `affine` holding (scale, bias).
#include "activation.h"
#include "bindings/tensor.h"

namespace normvit {
namespace {

constexpr Index kChunk = 4096;

void forward(int threads, const Tensor& input, const Tensor& affine, const Tensor& output) {
  with_dtype(input, "x", [&]<class T>(T) {
    const Shape shape = shape_of(input);
    const T* x = data<T>(input, "x", shape);
    T* y = data<T>(output, "y", shape);
    const float* pair = data<float>(affine, "affine", {2});
    const Index size = input.size();
    parallel_for(threads, ceil_div(size, kChunk), [=](Index chunk, int) {
      const Index start = chunk * kChunk;
      const float scale = pair[0], bias = pair[1];
      for_vectors(std::min(kChunk, size - start), [=](Index i, auto lanes) {
        const Vec r = relu(load(x + start + i, lanes));
        store(y + start + i, scale * (r * r) + bias, lanes);
      });
    });
  });
}

// Also writes y again, if asked. The gradient of x may be written over that of y.
void backward_with_output(int threads, const Tensor& grad, const Tensor& input, const Tensor& affine,
                          const Tensor& grad_input, const Tensor& grad_affine, const MaybeTensor& output) {
  with_dtype(input, "x", [&]<class T>(T) {
    const Shape shape = shape_of(input);
    const T* x = data<T>(input, "x", shape);
    const T* g = data<T>(grad, "grad", shape);
    T *dx = data<T>(grad_input, "grad_x", shape), *y = data<T>(output, "y", shape);
    const float *pair = data<float>(affine, "affine", {2}), scale = pair[0], bias = pair[1], slope = 2 * scale;
    float* totals = data<float>(grad_affine, "grad_affine", {2});
    const Index size = input.size(), chunks = ceil_div(size, kChunk);
    const Scratch<float> partial(2, chunks);
    parallel_for(threads, chunks, [&](Index chunk, int) {
      const Index start = chunk * kChunk;
      Vec grad_scale{}, grad_bias{};
      for_vectors(std::min(kChunk, size - start), [&, x, g, dx, y, scale, bias, slope](Index i, auto lanes) {
        const Vec r = relu(load(x + start + i, lanes)), upstream = load(g + start + i, lanes);
        store(dx + start + i, slope * (upstream * r), lanes);
        if (y) store(y + start + i, scale * (r * r) + bias, lanes);
        grad_scale += upstream * r * r;
        grad_bias += upstream;
      });
      partial[0][chunk] = sum_lanes(grad_scale);
      partial[1][chunk] = sum_lanes(grad_bias);
    });
    for (int row = 0; row < 2; ++row) {
      double total = 0;
      for (Index chunk = 0; chunk < chunks; ++chunk) total += partial[row][chunk];
      totals[row] = total;
    }
  });
}

void backward(int threads, const Tensor& grad, const Tensor& input, const Tensor& affine, const Tensor& grad_input,
              const Tensor& grad_affine) {
  backward_with_output(threads, grad, input, affine, grad_input, grad_affine, std::nullopt);
}

const Bindings bindings([](nb::module_& m) {
  m.def("star_relu_forward", forward, WithoutGil());
  m.def("star_relu_backward", backward, WithoutGil());
  m.def("star_relu_backward_with_output", backward_with_output, WithoutGil());
});

}  // namespace
}  // namespace normvit
