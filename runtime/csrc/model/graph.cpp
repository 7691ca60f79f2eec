#include "model/graph.h"

namespace normvit::model {

using namespace steps;

constexpr std::size_t kMostNodes = 1024, kMostBuffers = 16;
constexpr Index kMostExtraTokens = 1024, kMostValuesPerPixel = 1024, kMostExtraValues = 1 << 22;

Graph::Graph(const Value& nodes, const std::vector<Index>& kept, Products products) {
  expect(nodes.list().size() <= kMostNodes, "it has too many nodes");
  for (const Value& call : nodes.list()) {
    const Index input = call[0].integer(0, nodes_.size());
    Node node{input, input};
    if (call.is_call("steps", 2)) {
      node.steps = call[1].each([=](const Value& step) { return build_step(step, products); });
      node.sequence.emplace(node.steps);
    } else if (call.is_call("add_resized", 3)) {
      node.other = call[1].integer(0, nodes_.size());
      node.resizing = Resizing(call[2].choice({"nearest", "bilinear"}));
    } else {
      call.reject("a node");
    }
    nodes_.push_back(std::move(node));
  }
  // The last map that is computed from each map.
  std::vector<std::size_t> last_use(nodes_.size() + 1);
  for (std::size_t i = 0; i < nodes_.size(); ++i) last_use[nodes_[i].input] = last_use[nodes_[i].other] = i + 1;
  for (const Index map : kept) {
    expect(map < (Index)last_use.size(), "its head reads a map that no node makes");
    last_use[map] = last_use.size();
  }
  std::vector<std::size_t> busy_until;
  for (std::size_t map = 0; map < last_use.size(); ++map) {
    auto buffer = std::find_if(busy_until.begin(), busy_until.end(), [=](std::size_t until) { return until < map; });
    if (buffer == busy_until.end()) buffer = busy_until.insert(buffer, 0);
    *buffer = last_use[map];
    buffer_of_map_.push_back(buffer - busy_until.begin());
  }
  buffers_ = busy_until.size();
  expect(buffers_ <= kMostBuffers, "it needs too many maps at once");
}

std::vector<MapView> Graph::plan(MapShape image) const {
  std::vector<MapView> maps{{image}};
  for (const Node& node : nodes_) {
    MapShape shape = maps[node.input].shape;
    require_fit(shape.channels == maps[node.other].shape.channels);
    for (const SharedStep& step : node.steps) {
      require_fit(shape.channels == step->channels);
      shape = step->output_shape(shape);
      // Without these, a small file could ask for maps of any size.
      expect(shape.area() <= image.area() + kMostExtraTokens, "a map has more pixels than the image");
      expect(shape.area() * shape.channels <= image.area() * kMostValuesPerPixel + kMostExtraValues,
             "a map is too large");
    }
    maps.push_back({shape});
  }
  return maps;
}

void Graph::allocate(Memory& memory, std::vector<MapView>& maps) const {
  memory.buffers.resize(buffers_);
  for (std::size_t i = 0; i < maps.size(); ++i) memory.buffers[buffer_of_map_[i]].reserve(maps[i].shape.size());
  for (std::size_t i = 0; i < maps.size(); ++i) maps[i].values = memory.buffers[buffer_of_map_[i]].data();
}

void Graph::run(int threads, Memory& memory, const std::vector<MapView>& maps) const {
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    const Node& node = nodes_[i];
    const auto& [shape, x] = maps[node.input];
    const MapView &other = maps[node.other], &output = maps[i + 1];
    if (node.sequence)
      node.sequence->run(threads, memory.workspace, shape, x, output.values);
    else
      resize(threads, node.resizing, other.shape, other.values, shape.height, shape.width, shape, x, output.values);
  }
}

}  // namespace normvit::model
