// A linear layer in training: y = x @ weight^T + bias, with a float32 weight that is packed anew on each call.
// With `bfloat16` the factors are rounded to that, as under autocast, and x and y may be of either dtype.
#include "training/linear_tiles.h"

namespace normvit::training {
namespace {

// Up to this many words of weights stay in cache while a few rows at a time pass them, and y is written in order.
// With more, a block of about kBlockWords of x stays in cache instead, and each panel of weights passes it once.
constexpr Index kFewWords = 64 * 1024, kBlockWords = 64 * 1024;

template <class Math, class In, class Out>
void multiply(int threads, const In* x, const Weight weight, const float* bias, Index rows, Out* y) {
  const Index inputs = weight.inputs, depth = ceil_div(inputs, Math::kValues);
  const Index panels = ceil_div(weight.outputs, kTileColumns), tiles = ceil_div(rows, kTileRows);
  const Scratch<float> packed(panels, depth * kTileColumns);
  parallel_for(threads, panels, [&](Index i, int) { weight.pack<Math>(i * kTileColumns, depth, packed[i]); });

  Product<Math, Out> product{reinterpret_cast<const float*>(x), bias, y, rows, weight.outputs, depth, depth};
  const bool is_packed = std::is_same_v<In, typename Math::Value> && inputs % Math::kValues == 0;
  const Index padded = whole_vectors(depth);
  const Scratch<float> converted(1, is_packed ? 1 : rows * padded);
  if (!is_packed) {
    product.x = converted[0], product.x_stride = padded;
    parallel_for(threads, ceil_div(rows, 64), [&](Index chunk, int) {
      for (Index row = chunk * 64; row < std::min(rows, chunk * 64 + 64); ++row)
        for (Index k = 0, input = 0; k < depth; k += kLanes, input = k * Math::kValues)
          store(converted[0] + row * padded + k, Math::pack_row(x + row * inputs + input, inputs - input));
    });
  }

  const bool few_weights = depth * weight.outputs <= kFewWords;
  const Index limit = few_weights ? 8 : std::clamp<Index>(kBlockWords / depth / kTileRows, 12, 40);
  const Index block = ceil_div(tiles, ceil_div(tiles, limit)) * kTileRows;
  parallel_for(threads, ceil_div(rows, block) * panels, [&](Index task, int) {
    const Index row = task / panels * block, panel = task % panels, first = panel * kTileColumns;
    with_constant<kTileVectors>(std::min<Index>(kTileVectors, ceil_div(weight.outputs - first, kLanes)), [&](auto V) {
      product.template tiles<decltype(V)::value>(row, std::min(rows, row + block), first, packed[panel]);
    });
  });
}

// x is (..., inputs), and weight (outputs, inputs), dense or the transposed view of a dense matrix.
void linear(int threads, const Tensor& input, const Tensor& weight_in, const MaybeTensor& bias_in, bool bfloat16,
            const Tensor& output) {
  const Shape weight_shape = shape_of(weight_in, "weight", 2), x_shape = shape_of(input);
  const Weight weight{data<float>(weight_in, "weight", weight_shape, 2), weight_shape[0], weight_shape[1],
                      weight_in.stride(0), weight_in.stride(1)};
  require(weight.stride_output == 1 || weight.stride_input == 1 || weight.inputs == 1, "weight", "is not contiguous");
  require(!x_shape.empty() && x_shape.back() == weight.inputs, "x", "has the wrong shape");
  Shape y_shape = x_shape;
  y_shape.back() = weight.outputs;
  const float* bias = data<float>(bias_in, "bias", {weight.outputs});
  with_arithmetic(bfloat16, [&]<class Math>(Math) {
    const auto run = [&]<class In, class Out>(In, Out) {
      const In* x = data<In>(input, "x", x_shape);
      multiply<Math>(threads, x, weight, bias, input.size() / weight.inputs, data<Out>(output, "y", y_shape));
    };
    if constexpr (std::is_same_v<Math, Float32>) run(float{}, float{});
    else with_dtype(input, "x", [&](auto in) { with_dtype(output, "y", [&](auto out) { run(in, out); }); });
  });
}

const Bindings bindings([](nb::module_& m) { m.def("linear", linear, WithoutGil()); });

}  // namespace
}  // namespace normvit::training
