#include "model/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <new>
#include <system_error>

#include "model/crc32.h"
#include "model/model.h"

namespace normvit::model {
namespace {

static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(Header) == 32);

using nvt::FileError;

constexpr std::string_view kMagic = "\x89NVT\r\n\x1a\n";
constexpr std::uint64_t kMostBytes = std::uint64_t{4} << 30;
constexpr std::align_val_t kAlignment{64};

[[noreturn]] void fail_to_read(int code) {
  throw FileError(FileError::kUnreadable,
                  "cannot be read: " + std::generic_category().message(code) + ". Check the path.");
}

// Checks the first bytes of a file of `size` bytes, before any memory is set aside for it.
void check_header(std::string_view start, std::uint64_t size) {
  if (!kMagic.starts_with(start.substr(0, kMagic.size())))
    throw FileError(FileError::kForeign, "is not a .nvt model. Give a file that `normvit export` wrote.");
  const std::string has = "it has " + std::to_string(size) + " bytes", remedy = ". Copy it or export it again.";
  if (start.size() < sizeof(Header)) throw FileError(FileError::kDamaged, "is truncated: " + has + remedy);
  Header header;
  std::memcpy(&header, start.data(), sizeof header);
  if (header.version > kFormatVersion)
    throw FileError(FileError::kNewer, "has format " + std::to_string(header.version) +
                                           ", and this runtime reads up to " + std::to_string(kFormatVersion) +
                                           ". Upgrade it.");
  if (header.version == 0) throw FileError(FileError::kDamaged, "is damaged: its format version is 0" + remedy);
  if (header.file_bytes != size)
    throw FileError(FileError::kDamaged, (size < header.file_bytes ? "is truncated: " : "is damaged: ") + has +
                                             " instead of " + std::to_string(header.file_bytes) + remedy);
  if (size > kMostBytes) throw FileError(FileError::kDamaged, "is over the limit of 4 GiB" + remedy);
}

Content allocate(std::size_t size) {
  return {{static_cast<char*>(operator new(size, kAlignment)), [](char* bytes) { operator delete(bytes, kAlignment); }},
          size};
}

Content verified(Content content) {
  Header header;
  std::memcpy(&header, content.bytes.get(), sizeof header);
  if (crc32(content.view().substr(offsetof(Header, file_bytes))) != header.checksum)
    throw FileError(FileError::kDamaged, "is damaged: its checksum does not match. Copy it or export it again.");
  return content;
}

// Reads a file's first `count` bytes, and returns how many it had.
std::size_t read_start(int file, char* to, std::size_t count) {
  std::size_t done = 0;
  while (done < count) {
    // macOS refuses to read 2 GiB at once.
    const ssize_t got = pread(file, to + done, std::min<std::size_t>(count - done, 1 << 30), done);
    if (got == 0) break;
    if (got < 0 && errno != EINTR) fail_to_read(errno);
    done += std::max<ssize_t>(got, 0);
  }
  return done;
}

}  // namespace

// The file is read and not mapped, since a mapped file that is overwritten would crash the program that runs it.
Content read_file(const char* path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) fail_to_read(errno);
  const std::unique_ptr<int, void (*)(int*)> closer(&file, [](int* opened) { close(*opened); });
  struct stat status;
  if (fstat(file, &status)) fail_to_read(errno);
  if (!S_ISREG(status.st_mode)) throw FileError(FileError::kUnreadable, "is not a file. Check the path.");
  char start[sizeof(Header)];
  check_header({start, read_start(file, start, sizeof start)}, status.st_size);
  const Content content = allocate(status.st_size);
  // It may have been replaced meanwhile.
  const std::size_t size = read_start(file, content.bytes.get(), content.size);
  check_header(content.view().substr(0, size), size);
  return verified(content);
}

Content copy_content(std::string_view bytes) {
  check_header(bytes, bytes.size());
  const Content content = allocate(bytes.size());
  bytes.copy(content.bytes.get(), bytes.size());
  return verified(content);
}

}  // namespace normvit::model
