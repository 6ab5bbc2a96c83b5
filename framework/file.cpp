#include "brim/framework/file.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <bit>
#include <cerrno>
#include <filesystem>
#include <random>

#include "brim/framework/tensor_impl.h"

namespace brim::detail {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are read and written as they lie in memory");

/// A smaller tensor is read as fast as it is mapped, and then does not depend on the file.
constexpr int64_t least_mapped_bytes = 65536;

std::string last_error() { return std::generic_category().message(errno); }

}  // namespace

// O_NONBLOCK, so that a named pipe is refused and not waited for.
InputFile::InputFile(std::string path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail<FileError>("{}: cannot open: {}", path_, last_error());
  struct stat status{};
  if (fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor_);
    fail<FileError>("{}: is not a regular file", path_);
  }
  size_ = status.st_size;
}

InputFile::~InputFile() { close(descriptor_); }

void InputFile::require_range(int64_t offset, int64_t bytes, std::string_view what) const {
  require(offset >= 0 && bytes >= 0 && offset <= size_ && bytes <= size_ - offset,
          "is truncated: {} takes {} bytes from byte {}, and the file has {}", what, bytes, offset, size_);
}

void InputFile::read(int64_t offset, int64_t bytes, void* destination) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = pread(descriptor_, static_cast<char*>(destination) + done, bytes - done, offset + done);
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) fail<FileError>("{}: cannot read: {}", path_, count < 0 ? last_error() : "it became shorter");
    done += count;
  }
}

std::string InputFile::read_text(int64_t offset, int64_t bytes, std::string_view what) const {
  require_range(offset, bytes, what);
  std::string result(bytes, '\0');
  read(offset, bytes, result.data());
  return result;
}

Tensor InputFile::read_tensor(int64_t offset, const Array& layout, std::string_view what) const {
  require_range(offset, layout.bytes(), what);
  Tensor tensor = allocate(layout);
  auto* bytes = array_of(tensor).as<uint8_t>();
  read(offset, layout.bytes(), bytes);
  if (layout.dtype == bool_) {  // kernels rely on 0 and 1
    std::transform(bytes, bytes + layout.count(), bytes, [](uint8_t byte) { return byte != 0; });
  }
  return tensor;
}

Tensor InputFile::map_tensor(int64_t offset, const Array& layout, std::string_view what) {
  if (layout.bytes() < least_mapped_bytes || offset % item_size(layout.dtype) != 0 || layout.dtype == bool_) {
    return read_tensor(offset, layout, what);
  }
  require_range(offset, layout.bytes(), what);
  if (!mapping_) {
    // Writable, because a library that is given a tensor through DLPack may write to it. It then gets its own page.
    void* start = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE, descriptor_, 0);
    if (start == MAP_FAILED) fail<FileError>("{}: cannot map: {}; load it without mmap", path_, last_error());
    mapping_.reset(start, [size = size_](void* mapped) { munmap(mapped, size); });
  }
  Array array = layout;
  array.data = static_cast<std::byte*>(mapping_.get()) + offset;
  return share_foreign(array, mapping_);
}

AtomicFile::AtomicFile(std::string path) : path_(std::move(path)) {
  std::error_code error;
  target_ = std::filesystem::weakly_canonical(std::filesystem::absolute(path_, error), error);
  if (error) fail<FileError>("{}: cannot write: {}", path_, error.message());
  struct stat existing{};
  const bool exists = stat(target_.c_str(), &existing) == 0;
  check<FileError>(!exists || S_ISREG(existing.st_mode), "{}: cannot write: it is not a regular file", path_);
  temporary_ = std::filesystem::path(target_).replace_filename(text(".brim-{:08x}.tmp", std::random_device()()));
  descriptor_ = open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  require_success(descriptor_ >= 0);
  flock(descriptor_, LOCK_EX);  // tells `remove_abandoned_files` that the writer lives
  if (exists) fchmod(descriptor_, existing.st_mode & 0777U);
}

AtomicFile::~AtomicFile() {
  if (descriptor_ >= 0) close(descriptor_);
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::require_success(bool success) const {
  if (!success) fail<FileError>("{}: cannot write: {}", path_, last_error());
}

void AtomicFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    require_success(count > 0);
    bytes.remove_prefix(count);
  }
}

void AtomicFile::write(const Tensor& tensor) {
  const Tensor dense = tensor.readable(tensor.dtype());
  write({static_cast<const char*>(dense.data()), static_cast<size_t>(array_of(dense).bytes())});
}

void AtomicFile::commit() {
  require_success(fsync(descriptor_) == 0);
  require_success(rename(temporary_.c_str(), target_.c_str()) == 0);
  temporary_.clear();
  // The new name survives a power cut only once its folder is synced.
  const int folder = open(std::filesystem::path(target_).parent_path().c_str(), O_RDONLY | O_CLOEXEC);
  if (folder >= 0) {
    fsync(folder);
    close(folder);
  }
}

void remove_abandoned_files(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path folder = fs::weakly_canonical(fs::absolute(path, error), error).parent_path();
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator(); entry.increment(error)) {
    if (fnmatch(".brim-????????.tmp", entry->path().filename().c_str(), 0) != 0) continue;
    const int descriptor = open(entry->path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (descriptor < 0) continue;
    // An empty one may be so new that its writer has not locked it yet.
    if (lseek(descriptor, 0, SEEK_END) > 0 && flock(descriptor, LOCK_SH | LOCK_NB) == 0) unlink(entry->path().c_str());
    close(descriptor);
  }
}

void swap_bytes(const Array& array) {
  const int64_t width = item_size(real_dtype(array.dtype));
  for (int64_t at = 0; at < array.bytes(); at += width) std::reverse(array.data + at, array.data + at + width);
}

}  // namespace brim::detail
