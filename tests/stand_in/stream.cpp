#include "stream.h"

#include <bit>
#include <deque>
#include <utility>

#include "calls.h"
#include "memory.h"

namespace brim::stand_in {
namespace {

struct Queue {
  std::deque<Task> tasks;
  int64_t done = 0;
};

}  // namespace

void enqueue(Task task, CUstream stream) {
  if (stream == nullptr) return the<Queue>().tasks.push_back(std::move(task));
  require(stream->captured.has_value(), "work is given to a stream that nothing waits for");
  task.after = std::exchange(stream->ends, {std::bit_cast<CUgraphNode>(stream->captured->size())});
  stream->captured->push_back(std::move(task));
}

int64_t stream_position() { return the<Queue>().done + std::ssize(the<Queue>().tasks); }

bool is_idle() { return the<Queue>().tasks.empty(); }

void wait(int64_t position) {
  auto& [tasks, done] = the<Queue>();
  if (done >= position) return;
  std::set<Kernel> kernels;
  for (const Task& task : tasks) {
    if (task.kernel) kernels.insert(*task.kernel);
  }
  compile_for_host(kernels);
  expose_memory(true);
  for (; done < position; ++done, tasks.pop_front()) tasks.front().run();
  expose_memory(false);
}

}  // namespace brim::stand_in
