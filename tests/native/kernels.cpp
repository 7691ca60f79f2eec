// Checks the products and softmax attention against exact references, without Python, so that an emulator runs it.
// It prints the arithmetics that it checked, and exits with 1 at the first wrong value.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>

#include "product/linear.h"
#include "steps/softmax.h"

using namespace normvit;
using namespace normvit::product;

namespace {

std::mt19937 generator(0);
int whole(int low, int high) { return low + generator() % (high - low + 1); }

struct Case {
  Index tokens, inputs, outputs;
};

void expect(bool holds, const char* what, Case size) {
  if (holds) return;
  std::printf("FAILED: %s, for %d tokens, %d inputs and %d outputs\n", what, (int)size.tokens, (int)size.inputs,
              (int)size.outputs);
  std::exit(1);
}

template <class T, class Draw>
std::vector<T> drawn(Index count, Draw draw) {
  std::vector<T> values(count);
  for (T& value : values) value = draw();
  return values;
}

std::vector<float> reals(Index count) {
  return drawn<float>(count, [] { return whole(-1000000, 1000000) * 1e-6f; });
}

PerChannel filled(Index channels, float value) { return per_channel(std::vector(channels, value).data(), channels); }

// y = x @ weight^T in int8, with every scale at one.
std::vector<float> int8_product(Arithmetic arithmetic, Case size, std::vector<float> x,
                                const std::vector<std::int8_t>& weight) {
  const Index stride = whole_panels(size.inputs);
  std::vector<std::int8_t> packed(whole_panels(size.outputs) * stride);
  pack_weight(weight.data(), size.outputs, size.inputs, packed.data());
  Linear layer{arithmetic, size.inputs, size.outputs, (unsigned char*)packed.data(), filled(size.outputs, 0)};
  layer.weight_scale = filled(size.outputs, 1);
  layer.input_scale = filled(size.inputs, 1), layer.input_shift = filled(size.inputs, 0);
  layer.inspect_int8_weights();
  std::vector<std::uint8_t> codes(size.tokens * stride);
  std::vector<TokenScale> scales(size.tokens);
  quantize(layer, Map::rows(x.data(), size.inputs), size.tokens, codes.data(), stride, scales.data());
  std::vector<float> y(size.tokens * size.outputs, NAN);
  multiply(2, layer, {codes.data(), size.tokens, stride, scales.data()}, {Map::rows(y.data(), size.outputs)});
  return y;
}

// Tokens are whole numbers that span the codes, so their scale is one and nothing is rounded. With `extreme`, all
// values and weights lie at the ends of their ranges, where a sum in 16 bits would overflow. Weights that are
// all a `multiple` of 4 run on Int8Runs, where there is one.
void check_int8(Arithmetic arithmetic, Case size, int largest, bool extreme, int multiple = 1) {
  const int intervals = arithmetic == Arithmetic::kInt8Dot || largest <= kLargestPairedWeight ? 254 : 126;
  const auto draw = [=](int low, int high) { return extreme ? (whole(0, 1) ? low : high) : whole(low, high); };
  auto weight = drawn<std::int8_t>(size.outputs * size.inputs, [&] { return draw(-largest, std::min(largest, 127)); });
  weight[0] = -largest;
  for (std::int8_t& value : weight) value -= value % multiple;
  std::vector<float> x;
  for (Index t = 0; t < size.tokens; ++t)
    for (int i = 0, zero = draw(0, intervals); i < size.inputs; ++i)
      x.push_back((i == 0 ? 0 : i == 1 ? intervals : draw(0, intervals)) - zero);
  const auto y = int8_product(arithmetic, size, x, weight);
  for (Index t = 0; t < size.tokens; ++t)
    for (Index o = 0; o < size.outputs; ++o) {
      std::int64_t exact = 0;
      for (Index i = 0; i < size.inputs; ++i) exact += (int)x[t * size.inputs + i] * weight[o * size.inputs + i];
      expect(y[t * size.outputs + o] == (float)exact, "int8 differs from the integer product", size);
    }
}

// Through an identity matrix, each value comes back within half a code, and NaN or infinity spoils its token alone.
void check_rounding(Arithmetic arithmetic) {
  const Case size{9, 37, 37};
  std::vector<std::int8_t> identity(37 * 37);
  for (int i = 0; i < 37; ++i) identity[i * 38] = 1;
  auto x = reals(9 * 37);
  x[3] = NAN, x[37 + 36] = INFINITY;
  const auto y = int8_product(arithmetic, size, x, identity);
  for (int i = 0; i < 9 * 37; ++i)
    expect(i < 2 * 37 ? std::isnan(y[i]) : std::abs(y[i] - x[i]) <= 1.001f / 254, "a token is badly rounded", size);
}

void check_float32(Case size, Activation activation) {
  const auto x = reals(size.tokens * size.inputs), weight = reals(size.outputs * size.inputs);
  const auto bias = reals(size.outputs), residual = reals(size.tokens * size.outputs);
  std::vector<float> packed(whole_panels(size.outputs) * size.inputs), y(residual.size(), NAN);
  pack_weight(weight.data(), size.outputs, size.inputs, packed.data());
  const Linear layer{Arithmetic::kFloat32, size.inputs, size.outputs, (unsigned char*)packed.data(),
                     per_channel(bias.data(), size.outputs)};
  multiply(2, layer, {(const unsigned char*)x.data(), size.tokens, 4 * size.inputs, nullptr},
           {Map::rows(y.data(), size.outputs), residual.data(), nullptr, activation});
  for (Index t = 0; t < size.tokens; ++t)
    for (Index o = 0; o < size.outputs; ++o) {
      double exact = (double)bias[o] + residual[t * size.outputs + o], magnitude = 2;
      for (Index i = 0; i < size.inputs; ++i) {
        const double term = (double)x[t * size.inputs + i] * weight[o * size.inputs + i];
        exact += term, magnitude += std::abs(term);
      }
      if (activation == Activation::kGelu) exact *= std::erfc(-exact / std::sqrt(2)) / 2;
      if (activation == Activation::kSquaredRelu) magnitude *= 1 + 2 * std::abs(exact), exact *= std::max(exact, 0.0);
      expect(std::abs(y[t * size.outputs + o] - exact) <= 5e-7 * magnitude, "float32 differs from float64", size);
    }
}

// Two images of two heads, whose tokens attend to themselves and to `others` more. `spread` scales the scores.
void check_softmax(Index tokens, Index others, Index head_width, float spread) {
  const Index width = 2 * head_width, stride = 3 * width;
  auto qkv = reals(2 * tokens * stride);
  const auto more = reals(2 * others * stride + 1);
  for (Index i = 0; i < 2 * tokens * stride; ++i) qkv[i] *= i % stride < width ? spread : 1;
  auto y = qkv;
  steps::Workspace workspace;
  steps::attend_by_softmax(2, workspace, {y.data(), stride, 2, tokens, 2, head_width},
                           {{{y.data() + width, stride, tokens}, {more.data(), stride, others}}});
  for (Index t = 0; t < 2 * tokens; ++t)
    for (Index head = 0; head < width; head += head_width) {
      std::vector<double> sums(head_width);
      double total = 0;
      for (Index k = 0, image = t / tokens; k < tokens + others; ++k) {
        const float* key = k < tokens ? &qkv[(image * tokens + k) * stride + width + head]
                                      : &more[(image * others + k - tokens) * stride + head];
        double score = 0;
        for (Index c = 0; c < head_width; ++c) score += (double)qkv[t * stride + head + c] * key[c];
        const double weight = std::exp(score / std::sqrt(head_width));
        total += weight;
        for (Index c = 0; c < head_width; ++c) sums[c] += weight * key[width + c];
      }
      for (Index c = 0; c < head_width; ++c)
        expect(std::abs(y[t * stride + head + c] - sums[c] / total) <= 5e-7 * spread, "softmax differs from float64",
               {tokens, head_width, head_width});
    }
}

}  // namespace

int main() {
  // Every height and width of a tile, and inputs that end anywhere in a group of four.
  std::vector<Case> sizes{{13, 2051, 35}};
  for (Index tokens = 1; tokens <= 7; ++tokens)
    for (Index outputs : {1, 8, 11, 16, 17, 47, 64}) sizes.push_back({tokens, 3 + 5 * tokens, outputs});

  for (Case size : sizes)
    for (auto activation : {Activation::kNone, Activation::kSquaredRelu, Activation::kGelu})
      check_float32(size, activation);
  // A spread of 200 gives scores whose exponentials overflow float32.
  for (Index tokens : {1, 5, 12, 16, 23, 65})
    for (Index head_width : {3, 16, 21})
      for (float spread : {1, 200}) check_softmax(tokens, tokens % 2 * 7, head_width, spread);
  std::printf("float32");
  for (auto arithmetic : {Arithmetic::kInt8Pairs, Arithmetic::kInt8Dot}) {
    if (arithmetic == Arithmetic::kInt8Dot ? !has_int8_dot() : !kHasInt8) continue;
    for (Case size : sizes)
      for (int largest : {64, 65, 127, 128})
        for (bool extreme : {false, true}) check_int8(arithmetic, size, largest, extreme);
    for (Case size : sizes)
      for (bool extreme : {false, true}) check_int8(arithmetic, size, 64, extreme, 4);
    check_rounding(arithmetic);
    std::printf(arithmetic == Arithmetic::kInt8Dot ? " int8-dot" : " int8");
  }
  std::printf("\n");
}
