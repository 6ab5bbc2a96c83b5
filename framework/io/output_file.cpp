// The bytes go to a draft, which is then renamed into place, since that is atomic. Where the draft could not pass for
// the old file, as for one with hard links or of another owner, it is copied over that file instead.

#include "brim/framework/io/output_file.h"

#include <fcntl.h>
#include <fnmatch.h>
#include <linux/limits.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include <cerrno>
#include <filesystem>
#include <map>
#include <random>

#include "brim/framework/tensor_impl.h"
#include "brim/framework/util/check.h"

namespace brim::detail {
namespace {

namespace fs = std::filesystem;

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

/// The name that `open` ends at, whether or not it exists. /dev/stdout ends at its link in /proc, because that stands
/// for a file that is open already, and not for a name.
fs::path follow_links(fs::path path) {
  constexpr int max_links = 40;  // as in Linux
  for (int i = 0; i < max_links; ++i) {
    std::error_code error;
    const fs::path next = fs::read_symlink(path, error);
    struct statfs system{};
    if (error || (statfs(folder_of(path).c_str(), &system) == 0 && system.f_type == PROC_SUPER_MAGIC)) break;
    path = path.parent_path() / next;
  }
  return path;
}

/// Access control lists are among these.
std::map<std::string, std::string> extended_attributes(int file) {
  std::string names(XATTR_LIST_MAX, '\0');
  names.resize(std::max<ssize_t>(flistxattr(file, names.data(), names.size()), 0));
  std::map<std::string, std::string> attributes;
  for (size_t at = 0; at < names.size(); at = names.find('\0', at) + 1) {
    std::string value(XATTR_SIZE_MAX, '\0');
    value.resize(std::max<ssize_t>(fgetxattr(file, &names[at], value.data(), value.size()), 0));
    attributes.emplace(&names[at], std::move(value));
  }
  return attributes;
}

/// Gives `draft` the owner and the permissions of `file`, if this process may.
bool make_alike(int draft, int file, const struct stat& status) {
  if (fchown(draft, status.st_uid, status.st_gid) != 0) return false;
  const auto attributes = extended_attributes(file);
  fremovexattr(draft, "system.posix_acl_access");  // what it inherited from the folder
  for (const auto& [name, value] : attributes) fsetxattr(draft, name.c_str(), value.data(), value.size(), 0);
  return fchmod(draft, status.st_mode & 0777U) == 0 && extended_attributes(draft) == attributes;
}

bool copy_range(int from, int to, off_t begin, off_t end) {
  if (lseek(to, begin, SEEK_SET) < 0) return false;
  while (begin < end) {
    const ssize_t count = sendfile(to, from, &begin, end - begin);
    if (count == 0 || (count < 0 && errno != EINTR)) return false;
  }
  return true;
}

}  // namespace

OutputFile::OutputFile(std::string path) : path_(std::move(path)) {
  existing_.reset(open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOCTTY));
  struct stat status{};
  require_success(existing_.is_open() ? fstat(existing_, &status) == 0 : errno == ENOENT && !path_.empty());
  if (existing_.is_open() && !S_ISREG(status.st_mode)) return;

  const fs::path target = follow_links(path_);
  name_ = target.filename();
  std::string temporary = text(".brim-{:08x}.tmp", std::random_device()());
  folder_.reset(open(folder_of(target).c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (folder_.is_open()) {
    // Private until it has the old file's permissions.
    const mode_t mode = existing_.is_open() ? 0600 : 0666;
    draft_.reset(openat(folder_, temporary.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  }
  if (!draft_.is_open()) {
    // A file may be writable in a folder that is not.
    if (existing_.is_open()) draft_.reset(memfd_create("brim", MFD_CLOEXEC));
    require_success(draft_.is_open());
    return;
  }
  temporary_ = std::move(temporary);
  flock(draft_, LOCK_EX);  // tells `remove_abandoned_files` that the writer lives
  renames_ = !existing_.is_open() || (status.st_nlink <= 1 && make_alike(draft_, existing_, status));
}

OutputFile::~OutputFile() {
  if (!temporary_.empty()) unlinkat(folder_, temporary_.c_str(), 0);
}

void OutputFile::require_success(bool success) const {
  if (!success) fail<FileError>("{}: cannot write: {}", path_, std::generic_category().message(errno));
}

void OutputFile::write(std::string_view bytes) {
  while (!bytes.empty()) {
    const ssize_t count = ::write(draft_.is_open() ? draft_ : existing_, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    require_success(count > 0);
    bytes.remove_prefix(count);
  }
}

void OutputFile::write(const Tensor& tensor) {
  const Tensor dense = tensor.readable(tensor.dtype());
  write({static_cast<const char*>(dense.data()), static_cast<size_t>(array_of(dense).bytes())});
}

void OutputFile::finish() {
  if (std::exchange(is_finished_, true)) return;
  if (!draft_.is_open()) existing_.reset();  // a pipe's reader waits for this
  if (renames_) require_success(fsync(draft_) == 0);
}

void OutputFile::commit() {
  finish();
  if (!draft_.is_open()) return;
  if (renames_ && renameat(folder_, temporary_.c_str(), folder_, name_.c_str()) == 0) {
    temporary_.clear();
    flock(draft_, LOCK_UN);
    // The new name survives a power cut only once its folder is synced.
    folder_.reset(openat(folder_, ".", O_RDONLY | O_CLOEXEC));
    if (folder_.is_open()) fsync(folder_);
    return;
  }
  // A file that is mounted on its own, as into a container, cannot be renamed over.
  require_success(existing_.is_open() && (!renames_ || errno == EBUSY));
  copy_over_existing();
}

void OutputFile::copy_over_existing() const {
  check<FileError>(flock(existing_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK,
                   "{}: cannot write: it must be rewritten in place, and it is mapped or being written; load it "
                   "without mmap, or save under another name",
                   path_);
  const off_t size = lseek(draft_, 0, SEEK_END);
  const off_t old_size = lseek(existing_, 0, SEEK_END);
  require_success(size >= 0 && old_size >= 0);
  // What lies past the old end goes first, so that a full disk shows while the old content can still be kept.
  if (size > old_size && !(copy_range(draft_, existing_, old_size, size) && fsync(existing_) == 0)) {
    const int cause = errno;
    if (ftruncate(existing_, old_size) == 0) errno = cause;
    require_success(false);
  }
  require_success(copy_range(draft_, existing_, 0, std::min(size, old_size)) && ftruncate(existing_, size) == 0 &&
                  fsync(existing_) == 0);
}

bool overwrites(const std::string& output, const std::string& other) {
  struct stat first{};
  struct stat second{};
  const auto are_one = [&](const fs::path& a, const fs::path& b) {
    return stat(a.c_str(), &first) == 0 && stat(b.c_str(), &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
  };
  if (are_one(output, other)) return !S_ISCHR(first.st_mode);  // /dev/null has no content
  const fs::path a = follow_links(output);
  const fs::path b = follow_links(other);
  return a.filename() == b.filename() && are_one(folder_of(a), folder_of(b));
}

void remove_abandoned_files(const std::string& path) {
  std::error_code error;
  for (fs::directory_iterator entry(folder_of(follow_links(path)), error), end; entry != end; entry.increment(error)) {
    if (fnmatch(".brim-????????.tmp", entry->path().filename().c_str(), 0) != 0) continue;
    const int descriptor = open(entry->path().c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOFOLLOW);
    if (descriptor < 0) continue;
    // An empty one may be so new that its writer has not locked it yet.
    if (lseek(descriptor, 0, SEEK_END) > 0 && flock(descriptor, LOCK_SH | LOCK_NB) == 0) unlink(entry->path().c_str());
    close(descriptor);
  }
}

}  // namespace brim::detail
