// A libFuzzer target that opens .nvt files and runs those that open. `make fuzz` builds and runs it.
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

#include "arch/arch.h"
#include "model/crc32.h"
#include "model/file.h"
#include "model/model.h"

using normvit::model::Header;
using normvit::model::Value;

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t most);

namespace {

struct Entry {
  std::uint32_t kind, count;
  std::uint64_t payload;
};

// Makes the size and the checksum right, so that a change reaches the code behind them.
void seal(std::uint8_t* data, std::size_t size) {
  if (size < sizeof(Header)) return;
  Header* header = reinterpret_cast<Header*>(data);
  header->file_bytes = size;
  header->checksum =
      normvit::model::crc32(std::string_view(reinterpret_cast<char*>(data), size).substr(offsetof(Header, file_bytes)));
}

// The entry after a value's last descendant.
std::size_t end_of(const std::vector<Entry>& table, std::size_t at) {
  for (std::uint64_t left = 1; left && at < table.size(); --left, ++at)
    if (table[at].kind >= Value::kList) left += std::uint64_t{table[at].count} + (table[at].kind == Value::kCall);
  return at;
}

// Random bytes rarely leave a model that still opens. These changes often do.
void mutate_table(std::vector<Entry>& table, std::minstd_rand& random) {
  const auto pick = [&](std::uint32_t kind) {
    std::size_t at = random() % table.size();
    for (int tries = 0; tries < 100 && table[at].kind != kind; ++tries) at = random() % table.size();
    return at;
  };
  if (random() % 3 == 0) {
    // Drops one item of a list.
    const std::size_t list = pick(Value::kList);
    std::size_t item = list + 1;
    if (table[list].kind != Value::kList || !table[list].count) return;
    for (std::size_t skipped = random() % std::min(table[list].count--, 64u); skipped; --skipped)
      item = end_of(table, item);
    table.erase(table.begin() + item, table.begin() + end_of(table, item));
    return;
  }
  // Changes one integer, or all that equal it over part or all of the table, as a layer's width appears in many places.
  const std::size_t at = pick(Value::kInteger);
  const std::uint64_t old = table[at].payload;
  const std::uint64_t choices[] = {old - 1, old + 1,       old / 2,
                                   old * 2, random() % 20, std::uint64_t{1} << random() % 64};
  const std::uint64_t changed = choices[random() % 6];
  const std::size_t reaches[] = {0, random() % 200, table.size()}, reach = reaches[random() % 3];
  for (std::size_t i = at - std::min(at, reach); i <= at + reach && i < table.size(); ++i)
    if (table[i].kind == Value::kInteger && table[i].payload == old) table[i].payload = changed;
}

}  // namespace

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t most, unsigned seed) {
  std::minstd_rand random(seed);
  Header* header = reinterpret_cast<Header*>(data);
  Entry* entries = reinterpret_cast<Entry*>(header + 1);
  const bool has_table =
      size > sizeof(Header) && header->entries > 0 && header->entries <= (size - sizeof(Header)) / sizeof(Entry);
  const unsigned way = has_table ? random() % 8 : 0;
  if (way == 0) {
    size = LLVMFuzzerMutate(data, size, most);
  } else if (way == 1) {
    const float odd[] = {NAN, INFINITY, -INFINITY, 3e38f, -3e38f, 1e-44f, 0, -1};
    std::memcpy(data + random() % (size / 4) * 4, &odd[random() % 8], 4);
  } else if (way == 2) {
    LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(entries + random() % header->entries), sizeof(Entry),
                     sizeof(Entry));
  } else {
    std::vector<Entry> table(entries, entries + header->entries);
    mutate_table(table, random);
    header->entries = std::copy(table.begin(), table.end(), entries) - entries;
  }
  seal(data, size);
  return size;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  std::unique_ptr<const nvt::Model> model;
  try {
    const bool bfloat16 = normvit::has_bfloat16() && size >= sizeof(Header) && data[offsetof(Header, checksum)] % 2;
    model = normvit::parse_model({reinterpret_cast<const char*>(data), size}, bfloat16);
  } catch (const nvt::FileError&) {
    return 0;
  }
  std::minstd_rand random(reinterpret_cast<const Header*>(data)->checksum);
  const auto side = [&] { return model->has_fixed_size() ? std::min(model->card().size, 64) : 1 + random() % 48; };
  nvt::Images images{nullptr, random() % 4 ? 1 : 2, (std::int64_t)side(), (std::int64_t)side()};
  std::vector<std::uint8_t> pixels(images.count * images.height * images.width * 3);
  for (std::uint8_t& byte : pixels) byte = random();
  images.pixels = pixels.data();
  try {
    // Without OpenMP there is one thread, but the work is still split as it would be for three.
    model->run(images, {.threads = random() % 2 ? 1 : 3, .max_objects = 3});
  } catch (const std::invalid_argument&) {
  }
  return 0;
}
