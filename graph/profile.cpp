#include "brim/graph/profile.h"

#include <atomic>
#include <map>

#include "brim/framework/io/json.h"
#include "brim/framework/io/output_file.h"
#include "brim/framework/util/check.h"
#include "brim/graph/io/describe.h"
#include "brim/graph/runtime/plan.h"

namespace brim {
namespace {

double microseconds(Profile::Clock::duration duration) {
  return std::chrono::duration<double, std::micro>(duration).count();
}

/// The innermost last. A profile may be stopped or destroyed out of order, or by another thread.
thread_local std::vector<std::pair<Profile*, std::shared_ptr<const std::atomic<bool>>>> started;

}  // namespace

struct Profile::Record {
  struct Event {
    size_t plan;
    size_t step;
    Clock::time_point start;
    Clock::time_point end;
  };
  struct Seen {
    uint64_t id;
    PlanReport report;
    std::vector<std::string> kernels;
  };

  std::atomic<bool> is_running = true;
  Clock::time_point start = Clock::now();
  std::vector<Seen> plans;
  std::vector<Event> events;
};

Profile::Profile() : record_(std::make_shared<Record>()) {
  started.emplace_back(this, std::shared_ptr<const std::atomic<bool>>(record_, &record_->is_running));
}

void Profile::stop() { record_->is_running = false; }

Profile* Profile::current() {
  while (!started.empty() && !*started.back().second) started.pop_back();
  return started.empty() ? nullptr : started.back().first;
}

void Profile::add(const detail::Plan& plan, size_t step, Clock::time_point start, Clock::time_point end) {
  auto& plans = record_->plans;
  const size_t index = std::ranges::find(plans, plan.id(), &Record::Seen::id) - plans.begin();
  if (index == plans.size()) {
    const detail::Dataflow& flow = plan.flow();
    const std::string summary = text("{} kernels, and an arena of {} bytes", plan.kernel_count(), plan.arena_bytes());
    plans.push_back({plan.id(),
                     {detail::describe_planned(flow) + summary + '\n', detail::planned_to_dot(flow, summary),
                      plan.kernel_count(), plan.arena_bytes()}});
    for (size_t i = 0; i < plan.kernel_count(); ++i)
      plans.back().kernels.push_back(detail::describe(flow, plan.node_of(i)));
  }
  record_->events.push_back({index, step, start, end});
}

std::vector<PlanReport> Profile::plans() const {
  std::vector<PlanReport> reports;
  for (const Record::Seen& seen : record_->plans) reports.push_back(seen.report);
  return reports;
}

std::string Profile::table() const {
  struct Row {
    double time = 0;
    int64_t calls = 0;
    size_t plan;
    size_t step;
  };
  std::map<std::pair<size_t, size_t>, Row> by_kernel;
  double total = 0;
  for (const auto& [plan, step, start, end] : record_->events) {
    Row& row = by_kernel[{plan, step}];
    row = {row.time + microseconds(end - start), row.calls + 1, plan, step};
    total += microseconds(end - start);
  }
  std::vector<Row> rows;
  for (const auto& [kernel, row] : by_kernel) rows.push_back(row);
  std::ranges::stable_sort(rows, std::greater(), &Row::time);
  std::string result = "   mean us  share  calls  plan  node\n";
  for (const auto& [time, calls, plan, step] : rows) {
    result += text("{:10.1f} {:5.1f}% {:6} {:5}  {}\n", time / static_cast<double>(calls), 100 * time / total, calls,
                   plan, record_->plans[plan].kernels[step]);
  }
  return result + text("{:10.1f} us in all\n", total);
}

void Profile::save_trace(const std::string& path) const {
  detail::Json events = detail::Json::array();
  for (const auto& [plan, step, start, end] : record_->events) {
    const std::string& node = record_->plans[plan].kernels[step];
    const size_t name = node.find(" = ") + 3;
    events.push_back({{"name", node.substr(name, node.find('(', name) - name)},
                      {"ph", "X"},
                      {"pid", 0},
                      {"tid", 0},
                      {"ts", microseconds(start - record_->start)},
                      {"dur", microseconds(end - start)},
                      {"args", {{"plan", plan}, {"node", node}}}});
  }
  detail::OutputFile file(path);
  file.write(detail::dump_json({{"traceEvents", events}}, 1) + '\n');
  file.commit();
}

}  // namespace brim
