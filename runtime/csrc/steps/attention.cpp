// Attention among an image's patches or from its class token: BiNorm's l2(q) @ l2(k^T v), or softmax.
#include <cmath>

#include "steps/softmax.h"
#include "steps/steps.h"

namespace normvit::steps {
namespace {

constexpr int kContextRows = 8;
// A vector whose squared length is at most this is left as zero.
constexpr float kLeastSquares = 1e-24f;

struct Attention : Step {
  const AttentionWeights weights;
  // A head's context is (head_width, context_stride).
  const Index width, head_width, context_stride, context_size;

  explicit Attention(const AttentionWeights& weights_)
      : Step(weights_.norm.channels), weights(weights_), width(weights.projection->inputs),
        head_width(width / std::max<Index>(1, weights.heads)), context_stride(whole_panels(head_width)),
        context_size(head_width * context_stride) {
    require_fit(weights.heads * head_width == width && weights.qkv->inputs == channels &&
                weights.qkv->outputs == 3 * width && weights.projection->outputs == channels);
  }

  // to = layer(norm(x)), in rows of odd_cache_lines(layer.outputs).
  void project(int threads, Workspace& workspace, MapShape shape, const float* x, const Linear& layer,
               float* to) const {
    const Normalizer normalizer(threads, workspace, weights.norm, shape, x);
    for_blocks(threads, workspace, shape, {channels, 0}, [&](const Block& block) {
      multiply(block.threads, layer, normalizer.input(block, layer),
               {Map::rows(to, odd_cache_lines(layer.outputs)).from(block.first_pixel)}, weights.projection.get());
    });
  }

  // context += k^T v
  void add_to_context(KeysAndValues source, Index image, Index head, float* context) const {
    const float* keys = source.keys + image * source.tokens_per_image * source.token_stride + head * head_width;
    for_vectors(head_width, [&](Index column, auto lanes) {
      for (Index first = 0; first < head_width; first += kContextRows)
        with_constant<kContextRows>(std::min<Index>(kContextRows, head_width - first), [&](auto rows) {
          Tile<Float32, decltype(rows)::value, 1> tile;
          const float* key = keys;
          for (Index t = 0; t < source.tokens_per_image; ++t, key += source.token_stride)
            tile.add([&](int r) { return key + first + r; }, [&](int) { return load(key + width + column, lanes); });
          float* to = context + first * context_stride + column;
          tile.for_each([&](int r, Index, Vec sum) { accumulate(to + r * context_stride, sum); });
        });
    });
  }

  void scale_columns_to_unit_length(float* context) const {
    for (float* column = context; column < context + head_width; column += kLanes) {
      Vec squares{};
      for (Index r = 0; r < head_width; ++r)
        squares += load(column + r * context_stride) * load(column + r * context_stride);
      const Vec factor = squares <= kLeastSquares ? Vec{} : 1 / square_root(squares);
      for (Index r = 0; r < head_width; ++r)
        store(column + r * context_stride, load(column + r * context_stride) * factor);
    }
  }

  // Returns the context of each head of each image.
  const float* make_contexts(int threads, Workspace& workspace, Index images,
                             const std::array<KeysAndValues, 2>& sources) const {
    const Index heads = weights.heads;
    float* contexts = workspace.contexts.reserve(images * heads * context_size);
    parallel_for(threads, images * heads, [&](Index task, int) {
      float* context = contexts + task * context_size;
      std::fill_n(context, context_size, 0.0f);
      for (const KeysAndValues& source : sources)
        if (source.tokens_per_image) add_to_context(source, task / heads, task % heads, context);
      if (weights.kind == AttentionKind::kBiNorm) scale_columns_to_unit_length(context);
    });
    return contexts;
  }

  // Writes the (heads, head_width) of R tokens of one image, and up to a vector past the end of each.
  template <int R>
  void attend(Map queries, const float* context, Map to) const {
    for (Index start = 0; start < width; start += head_width, context += context_size) {
      float factors[R];
      NORMVIT_EACH_ROW {
        Vec squares{};
        for_vectors(head_width, [&, query = queries.at(r) + start](Index c, auto lanes) NORMVIT_INLINE_LAMBDA {
          multiply_add(squares, load(query + c, lanes), load(query + c, lanes));
        });
        const float total = sum_lanes(squares);
        factors[r] = weights.kind == AttentionKind::kNone ? 1 : total <= kLeastSquares ? 0 : 1 / std::sqrt(total);
      }
      for (Index column = 0; column < head_width; column += 2 * kLanes)
        with_constant<2>(std::min<Index>(2, ceil_div(head_width - column, kLanes)), [&](auto vectors) {
          Tile<Float32, R, decltype(vectors)::value> tile;
          for (Index i = 0; i < head_width; ++i)
            tile.add_row([&](int r) NORMVIT_INLINE_LAMBDA { return queries.at(r) + start + i; },
                         context + i * context_stride + column);
          tile.for_each([&](int r, Index c, Vec sum)
                            NORMVIT_INLINE_LAMBDA { store(to.at(r) + start + column + c, sum * factors[r]); });
        });
    }
  }

  // The whole branch. The tokens of x also attend to `others`, which may have no tokens.
  void run_with(int threads, Workspace& workspace, MapShape shape, const float* x, float* y,
                KeysAndValues others) const {
    const Index heads = weights.heads, stride = odd_cache_lines(3 * width);
    float* qkv = workspace.hidden[0].reserve(shape.pixels() * stride);
    project(threads, workspace, shape, x, *weights.qkv, qkv);
    const std::array<KeysAndValues, 2> sources{{{qkv + width, stride, shape.area()}, others}};
    const bool softmax = weights.kind == AttentionKind::kSoftmax;
    if (softmax)
      attend_by_softmax(threads, workspace, {qkv, stride, shape.images, shape.area(), heads, head_width}, sources);
    const float* contexts = softmax ? nullptr : make_contexts(threads, workspace, shape.images, sources);
    for_blocks(threads, workspace, shape, {width, 0}, [&](const Block& block) {
      const Input attended =
          block.first.produce(block.threads, *weights.projection, block.pixels, [&](Index first, Index count, Map to) {
            const Index pixel = block.first_pixel + first;
            const Map queries = Map::rows(qkv, stride).from(pixel);
            for (Index t = 0; softmax && t < count; ++t) std::copy_n(queries.at(t), width, to.at(t));
            for (Index begin = 0, end, image = pixel / shape.area(); !softmax && begin < count; begin = end, ++image) {
              end = std::min(count, (image + 1) * shape.area() - pixel);
              for_row_groups(begin, end, [&]<int R>(Index t, Constant<R>) {
                attend<R>(queries.from(t), contexts + image * heads * context_size, to.from(t));
              });
            }
          });
      const Index start = block.first_pixel * channels;
      multiply(block.threads, *weights.projection, attended, {Map::rows(y + start, channels), x + start});
    });
  }

  void run(int threads, Workspace& workspace, MapShape shape, const float* x, float* y) const override {
    run_with(threads, workspace, shape, x, y, {});
  }
};

struct ClassPool : Step {
  const PerChannel token;
  const std::vector<ClassBlock> blocks;
  std::vector<Attention> attentions;

  ClassPool(PerChannel token_, std::vector<ClassBlock> blocks_)
      : Step(blocks_[0].attention.norm.channels), token(std::move(token_)), blocks(std::move(blocks_)) {
    for (const ClassBlock& block : blocks) {
      const Attention& attention = attentions.emplace_back(block.attention);
      require_fit(attention.channels == channels && block.patch_keys_values->inputs == channels &&
                  block.patch_keys_values->outputs == 2 * attention.width && block.mlp->channels == channels &&
                  block.mlp->works_in_place());
    }
  }

  bool works_in_place() const override { return false; }
  MapShape output_shape(MapShape input) const override { return {input.images, 1, 1, channels}; }

  void run(int threads, Workspace& workspace, MapShape shape, const float* x, float* y) const override {
    for (Index image = 0; image < shape.images; ++image) std::copy_n(token.data(), channels, y + image * channels);
    for (std::size_t i = 0; i < blocks.size(); ++i) {
      const Linear& layer = *blocks[i].patch_keys_values;
      const Index stride = odd_cache_lines(layer.outputs);
      float* patches = workspace.hidden[1].reserve(shape.pixels() * stride);
      attentions[i].project(threads, workspace, shape, x, layer, patches);
      attentions[i].run_with(threads, workspace, output_shape(shape), y, y, {patches, stride, shape.area()});
      blocks[i].mlp->run(threads, workspace, output_shape(shape), y, y);
    }
  }
};

}  // namespace

SharedStep make_attention(const AttentionWeights& weights) { return std::make_shared<Attention>(weights); }

SharedStep make_class_pool(PerChannel token, std::vector<ClassBlock> blocks) {
  require_fit(!blocks.empty());
  return std::make_shared<ClassPool>(std::move(token), std::move(blocks));
}

}  // namespace normvit::steps
