// Reads a .nvt file into a tree of values. docs/nvt-format.md defines the format and its limits.
#pragma once

#include <string_view>

#include "model/value.h"

namespace normvit::model {

constexpr std::uint32_t kFormatVersion = 1;

// The first bytes of a file. All numbers are little-endian.
struct Header {
  char magic[8];
  std::uint32_t version;
  // The CRC-32 of all that follows this field.
  std::uint32_t checksum;
  std::uint64_t file_bytes, entries;
};

// A file's bytes, aligned to a cache line.
struct Content {
  std::shared_ptr<char> bytes;
  std::size_t size;

  std::string_view view() const { return {bytes.get(), size}; }
};

// These two throw nvt::FileError unless the header, the size and the checksum are right.
Content read_file(const char* path);
Content copy_content(std::string_view bytes);

// Throws std::invalid_argument at a wrong size or offset. The tensors keep the content alive.
Value parse_table(const Content& content);

}  // namespace normvit::model
