// A node of the tree of calls that describes a model. It comes from a file or from Python, and is never trusted:
// each accessor throws std::invalid_argument unless the value has the kind, range or shape that is asked for.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace normvit::model {

inline void expect(bool holds, const char* fault) {
  if (!holds) throw std::invalid_argument(fault);
}

struct Value {
  // These numbers are stored in files.
  enum Kind { kNone, kInteger, kNumber, kText, kList, kCall, kFloat32, kInt8 };
  using Shape = std::vector<std::int64_t>;

  Kind kind = kNone;
  std::int64_t whole = 0;
  double real = 0;
  // A text, or the name of a call.
  std::string characters;
  // A list's items, or a call's arguments.
  std::vector<Value> items;
  // A tensor's sides, all above zero, and its dense values. The pointer keeps their memory alive.
  Shape sides;
  std::shared_ptr<const void> data;

  std::int64_t integer(std::int64_t least, std::int64_t most) const {
    expect(kind == kInteger && least <= whole && whole <= most, "an integer is missing or out of range");
    return whole;
  }
  double number(double least = -3e38, double most = 3e38) const {
    const double value = kind == kInteger ? whole : real;
    expect((kind == kInteger || kind == kNumber) && least <= value && value <= most,
           "a number is missing or out of range");
    return value;
  }
  bool flag() const { return integer(0, 1); }
  bool is_none() const { return kind == kNone; }

  const std::string& text() const {
    expect(kind == kText, "a text is missing");
    return characters;
  }
  // A text that is safe to show in a message.
  const std::string& name() const {
    const bool is_plain = text().find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
    expect(is_plain && characters.size() <= 64, "a name is too long or has odd characters");
    return characters;
  }
  // The position of this text among `names`.
  int choice(std::initializer_list<const char*> names) const {
    const auto found = std::find(names.begin(), names.end(), name());
    if (found == names.end()) throw std::invalid_argument("unknown choice: " + characters);
    return found - names.begin();
  }

  const std::vector<Value>& list() const {
    expect(kind == kList, "a list is missing");
    return items;
  }
  // Returns convert(item) for each item of a list.
  template <class Convert>
  auto each(Convert convert) const {
    std::vector<decltype(convert(*this))> converted;
    for (const Value& item : list()) converted.push_back(convert(item));
    return converted;
  }

  bool is_call(const char* function, std::size_t arguments) const {
    return kind == kCall && characters == function && items.size() == arguments;
  }
  const Value& operator[](std::size_t index) const {
    expect(index < items.size(), "a list or a call is too short");
    return items[index];
  }
  [[noreturn]] void reject(const char* wanted) const {
    throw std::invalid_argument(std::string("expected ") + wanted + (kind == kCall ? ", not " + characters : ""));
  }

  const Shape& shape(std::size_t axes) const {
    expect(data && sides.size() == axes, "a tensor is missing or has the wrong number of axes");
    return sides;
  }
  template <class T>
  const T* values(const Shape& wanted) const {
    expect(kind == (sizeof(T) == 1 ? kInt8 : kFloat32), "a tensor is missing or has the wrong dtype");
    expect(sides == wanted, "a tensor has the wrong shape");
    return static_cast<const T*>(data.get());
  }
};

}  // namespace normvit::model
