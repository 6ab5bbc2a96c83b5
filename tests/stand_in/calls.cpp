#include "calls.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <set>
#include <sstream>

#include "control.h"

namespace brim::stand_in {
namespace {

struct Calls {
  std::recursive_mutex mutex;
  std::map<std::string, int64_t> counts;
  std::set<std::string> failures;
  std::map<std::string, bool> options{{"dry", false}, {"memcheck", false}, {"nvrtc", false}, {"no_algorithms", false}};

  Calls() {
    const char* given = std::getenv("BRIM_STAND_IN");
    std::istringstream list(given != nullptr ? given : "");
    for (std::string name; std::getline(list, name, ',');) option(name) = true;
  }

  bool& option(const std::string& name) {
    require(options.contains(name), "there is no option '{}'", name);
    return options[name];
  }
};

}  // namespace

void abort_with(const std::string& message) {
  fmt::print(stderr, "stand-in GPU: {}\n", message);
  std::abort();
}

Call::Call(std::string_view function)
    : lock_(the<Calls>().mutex),
      name_(function.substr(0, function.find("_v2"))),
      fails_(the<Calls>().failures.erase(name_) > 0) {
  count(name_);
}

void count(const std::string& name) { ++the<Calls>().counts[name]; }
bool is_on(const std::string& option) { return the<Calls>().option(option); }

extern "C" int64_t stand_in_count(const char* name) {
  const Call call(__func__);
  return the<Calls>().counts[name];
}

extern "C" void stand_in_fail(const char* function) {
  const Call call(__func__);
  the<Calls>().failures.insert(function);
}

extern "C" void stand_in_set(const char* option, bool is_on) {
  const Call call(__func__);
  the<Calls>().option(option) = is_on;
}

}  // namespace brim::stand_in
