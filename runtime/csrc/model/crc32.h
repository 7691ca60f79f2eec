// The CRC-32 of zlib and PNG, eight bytes at a time.
#pragma once

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace normvit::model {

// Row k holds the remainder of each byte that k zero bytes follow.
inline constexpr auto kCrcTables = [] {
  std::array<std::array<std::uint32_t, 256>, 8> tables{};
  for (std::uint32_t byte = 0; byte < 256; ++byte) {
    std::uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = remainder >> 1 ^ (remainder & 1 ? 0xedb88320 : 0);
      table[byte] = remainder;
    }
  }
  return tables;
}();

inline std::uint32_t crc32(std::string_view bytes) {
  std::uint32_t crc = ~0u;
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) {
    std::uint64_t word;
    std::memcpy(&word, bytes.data(), 8);
    word ^= crc, crc = 0;
    _Pragma("GCC unroll 8") for (int i = 0; i < 8; ++i) crc ^= kCrcTables[7 - i][word >> 8 * i & 255];
  }
  for (const unsigned char byte : bytes) crc = crc >> 8 ^ kCrcTables[0][(crc ^ byte) & 255];
  return ~crc;
}

}  // namespace normvit::model
