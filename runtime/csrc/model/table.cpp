// Parses a file's table of entries, which lists a tree of values from its root down, each before its own children.
#include <cstring>

#include "model/file.h"

namespace normvit::model {
namespace {

struct Entry {
  std::uint32_t kind;
  // The bytes of a text, or the number of children.
  std::uint32_t count;
  // An integer, the bits of a double, or the offset of a text's or a tensor's bytes.
  std::uint64_t payload;
};

constexpr std::uint64_t kMostEntries = 1 << 20, kTensorAlignment = 64;
constexpr int kMostDepth = 16, kMostAxes = 4;

class Parser {
 public:
  explicit Parser(const Content& content) : content_(content) {
    Header header;
    std::memcpy(&header, content.bytes.get(), sizeof header);
    expect(header.entries <= std::min<std::uint64_t>(kMostEntries, (content.size - sizeof header) / sizeof(Entry)),
           "its table is too long");
    table_end_ = data_end_ = sizeof header + header.entries * sizeof(Entry);
  }

  Value root() {
    Value value = next(0);
    expect(position_ == table_end_, "its table has entries to spare");
    return value;
  }

 private:
  Value next(int depth) {
    expect(depth < kMostDepth, "its table is nested too deeply");
    expect(position_ < table_end_, "its table ends early");
    Entry entry;
    std::memcpy(&entry, content_.bytes.get() + position_, sizeof entry);
    position_ += sizeof entry;
    expect(entry.kind <= Value::kInt8, "its table has an entry of an unknown kind");
    Value value{.kind = Value::Kind(entry.kind)};
    if (value.kind == Value::kInteger) value.whole = entry.payload;
    if (value.kind == Value::kNumber) std::memcpy(&value.real, &entry.payload, sizeof value.real);
    if (value.kind == Value::kText) value.characters.assign(claim(entry.payload, entry.count), entry.count);
    if (value.kind == Value::kCall) value.characters = next(depth + 1).name();
    if (value.kind == Value::kCall || value.kind == Value::kList)
      for (std::uint32_t i = 0; i < entry.count; ++i) value.items.push_back(next(depth + 1));
    if (value.kind == Value::kFloat32 || value.kind == Value::kInt8) read_tensor(entry, depth, value);
    return value;
  }

  void read_tensor(Entry entry, int depth, Value& tensor) {
    expect(entry.count <= kMostAxes, "a tensor has too many axes");
    expect(entry.payload % kTensorAlignment == 0, "a tensor is not aligned");
    std::uint64_t bytes = tensor.kind == Value::kFloat32 ? 4 : 1;
    for (std::uint32_t axis = 0; axis < entry.count; ++axis)
      bytes *= tensor.sides.emplace_back(next(depth + 1).integer(1, content_.size / bytes));
    tensor.data = {content_.bytes, claim(entry.payload, bytes)};
  }

  // No byte serves two values, so a model never takes more than a few times its file's size in memory.
  const char* claim(std::uint64_t offset, std::uint64_t bytes) {
    expect(offset >= data_end_, "two of its values overlap");
    expect(offset <= content_.size && bytes <= content_.size - offset, "a value lies past its end");
    data_end_ = offset + bytes;
    return content_.bytes.get() + offset;
  }

  const Content& content_;
  std::uint64_t position_ = sizeof(Header), table_end_, data_end_;
};

}  // namespace

Value parse_table(const Content& content) { return Parser(content).root(); }

}  // namespace normvit::model
