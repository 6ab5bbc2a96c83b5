// Open MPI, opened at first use, so that Brim itself runs without it.

#define OMPI_SKIP_MPICXX
#include <dlfcn.h>
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>
#include <sstream>
#include <vector>

#include "brim/distributed/job.h"
#include "brim/framework/util/check.h"
#include "brim/framework/util/imports.h"

// MPI_COMM_WORLD and its like are the addresses of the library's variables.
#undef OMPI_PREDEFINED_GLOBAL
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a type
#define OMPI_PREDEFINED_GLOBAL(type, global) library.find<std::remove_pointer_t<type>>(#global)

namespace brim::detail {
namespace {

/// MPI counts in an int.
constexpr size_t max_message_bytes = size_t{1} << 30U;

/// Opens the library for good.
struct Library {
  Library() {
    // Global, because its plug-ins may look for its symbols there.
    if (dlopen("libmpi.so.40", RTLD_NOW | RTLD_GLOBAL) != nullptr) return;
    fail<Error>("Open MPI cannot be loaded: {}. On Debian or Ubuntu: sudo apt-get install openmpi-bin", dlerror());
  }

  /// In the global scope, since a program that links MPI itself has its own copies of the variables.
  template <class T>
  T* find(const char* symbol) const {
    void* address = dlsym(RTLD_DEFAULT, symbol);
    check<Error>(address != nullptr, "Open MPI lacks {}", symbol);
    return reinterpret_cast<T*>(address);
  }
};

struct Api {
  Library library;
  BRIM_IMPORT(MPI_Initialized);
  BRIM_IMPORT(MPI_Init_thread);
  BRIM_IMPORT(MPI_Finalized);
  BRIM_IMPORT(MPI_Finalize);
  BRIM_IMPORT(MPI_Abort);
  BRIM_IMPORT(MPI_Comm_dup);
  BRIM_IMPORT(MPI_Comm_rank);
  BRIM_IMPORT(MPI_Comm_size);
  BRIM_IMPORT(MPI_Comm_set_errhandler);
  BRIM_IMPORT(MPI_Comm_create_keyval);
  BRIM_IMPORT(MPI_Comm_set_attr);
  BRIM_IMPORT(MPI_COMM_NULL_COPY_FN);
  BRIM_IMPORT(MPI_Allreduce);
  BRIM_IMPORT(MPI_Bcast);
  MPI_Datatype byte_type = MPI_BYTE;
  MPI_Datatype uint64_type = MPI_UINT64_T;
  MPI_Datatype float_type = MPI_FLOAT;
  MPI_Datatype double_type = MPI_DOUBLE;
  MPI_Op add = MPI_SUM;
  MPI_Op maximum = MPI_MAX;
};

[[noreturn]] void refuse_difference(const std::string& of_first, const std::string& of_other, int other) {
  std::array texts{std::istringstream(of_first), std::istringstream(of_other)};
  const auto next_lines = [&] {
    std::array<std::string, 2> lines;
    for (size_t i = 0; i < 2; ++i) std::getline(texts[i], lines[i]);
    return lines;
  };
  const std::array<std::string, 2> calls = next_lines();
  check<Error>(calls[0] == calls[1],
               "distributed: rank 0 has reached {}, and rank {} {}; all ranks must make the same calls in the same "
               "order, so they need as many batches each",
               calls[0], other, calls[1]);
  std::array<std::string, 2> lines;
  while (lines[0] == lines[1] && (texts[0] || texts[1])) lines = next_lines();
  const auto shown = [](const std::string& line) { return line.empty() ? "nothing more" : line; };
  fail("{}: the ranks differ: rank 0 has {}, where rank {} has {}", calls[0], shown(lines[0]), other, shown(lines[1]));
}

class MpiJob final : public Job, Api {
 public:
  explicit MpiJob(const Api& api) : Api(api) {
    require_running();
    int is_started = 0;
    MPI_Initialized(&is_started);
    if (is_started == 0) {
      int provided = 0;
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
      on_exit(finalize_after_success, this);
    }
    MPI_Comm_dup(MPI_COMM_WORLD, &ranks_);
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_ARE_FATAL);
    MPI_Comm_rank(ranks_, &rank_);
    MPI_Comm_size(ranks_, &size_);
    // MPI_Finalize begins by deleting these attributes, whoever calls it.
    int key = 0;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, meet_at_end, &key, nullptr);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, this);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }

  void meet(const std::string& description) override {
    require_running();
    compare(description);
  }

  void sum(std::span<std::byte> data, DType dtype) override {
    for (size_t at = 0; at < data.size(); at += max_message_bytes) {
      const auto count = static_cast<int>(std::min(data.size() - at, max_message_bytes) / item_size(dtype));
      MPI_Allreduce(MPI_IN_PLACE, &data[at], count, dtype == float32 ? float_type : double_type, add, ranks_);
    }
  }

  void broadcast(std::span<std::byte> data) override { broadcast_from(0, data); }

 private:
  void require_running() const {
    check<Error>(getpid() == process_,
                 "distributed: a forked child is no rank; only the process that mpirun started is");
    check<Error>(!is_finalized(), "distributed: MPI_Finalize has been called");
  }

  bool is_finalized() const {
    int flag = 0;
    MPI_Finalized(&flag);
    return flag != 0;
  }

  void broadcast_from(int root, std::span<std::byte> data) const {
    for (size_t at = 0; at < data.size(); at += max_message_bytes) {
      MPI_Bcast(&data[at], static_cast<int>(std::min(data.size() - at, max_message_bytes)), byte_type, root, ranks_);
    }
  }

  std::string text_of(int root, std::string own) const {
    uint64_t length = own.size();
    MPI_Bcast(&length, 1, uint64_type, root, ranks_);
    own.resize(length);
    broadcast_from(root, std::as_writable_bytes(std::span(own)));
    return own;
  }

  /// Every collective starts with the same message, so ranks that are out of step find out instead of waiting.
  void compare(const std::string& description) const {
    const uint64_t hash = std::hash<std::string>()(description);
    std::array extremes{hash, ~hash};
    MPI_Allreduce(MPI_IN_PLACE, extremes.data(), 2, uint64_type, maximum, ranks_);
    if (extremes[0] == ~extremes[1]) return;
    const std::string of_first = text_of(0, description);
    for (int other = 1; other < size_; ++other) {
      const std::string of_other = text_of(other, description);
      if (of_other != of_first) refuse_difference(of_first, of_other, other);
    }
  }

  static int meet_at_end(MPI_Comm /*self*/, int /*key*/, void* value, void* /*extra*/) {
    const auto& job = *static_cast<const MpiJob*>(value);
    try {
      job.compare("the end of the program");
    } catch (const std::exception& error) {
      std::fprintf(stderr, "%s\n", error.what());
      std::fflush(nullptr);
      job.MPI_Abort(job.ranks_, 1);
    }
    return MPI_SUCCESS;
  }

  /// MPI_Finalize would wait for the other ranks. A rank that fails leaves without it, and `mpirun` ends them all.
  static void finalize_after_success(int status, void* value) {
    const auto& job = *static_cast<const MpiJob*>(value);
    if (status == 0 && getpid() == job.process_ && !job.is_finalized()) job.MPI_Finalize();
  }

  pid_t process_ = getpid();
  MPI_Comm ranks_ = nullptr;  // Brim's own, so that no message of the program's can meet one of Brim's
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace

const std::string& why_no_mpi() { return load_once<Api>().failure; }

Job& job() {
  check<Error>(why_no_mpi().empty(), "distributed: {}", why_no_mpi());
  static auto* instance = new MpiJob(*load_once<Api>().api);  // never destroyed: it is needed at exit
  return *instance;
}

}  // namespace brim::detail
