// Machine code is of no use on the host, so a program's "code" is its source, and the real code follows if asked for.

#include <dlfcn.h>
#include <nvrtc.h>

#include <cstring>
#include <map>

#include "calls.h"

namespace brim::stand_in {
namespace {

struct Programs {
  std::map<nvrtcProgram, std::string> code;
};

std::string& code_of(nvrtcProgram program) { return the<Programs>().code[program]; }

}  // namespace

extern "C" {

/// No real version, so that Brim's cache on disk keeps this code apart.
nvrtcResult nvrtcVersion(int* major, int* minor) {
  const Call call(__func__);
  *major = 0;
  *minor = is_on("nvrtc") ? 1 : 0;
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram* program, const char* source, const char* name, int header_count,
                               const char* const* headers, const char* const* header_names) {
  const Call call(__func__);
  const nvrtcResult result = REAL(nvrtcCreateProgram)(program, source, name, header_count, headers, header_names);
  code_of(*program).assign(source, std::strlen(source) + 1);
  return result;
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram program, int option_count, const char* const* options) {
  if (const Call call(__func__); !is_on("nvrtc")) return NVRTC_SUCCESS;
  nvrtcResult result = REAL(nvrtcCompileProgram)(program, option_count, options);  // outside the lock, for its length
  size_t size = 0;
  if (result == NVRTC_SUCCESS) result = REAL(nvrtcGetCUBINSize)(program, &size);
  std::string machine_code(size, '\0');
  if (result == NVRTC_SUCCESS) result = REAL(nvrtcGetCUBIN)(program, machine_code.data());
  const Call call("real compilations");
  code_of(program) += machine_code;
  return result;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram program, size_t* size) {
  const Call call(__func__);
  *size = code_of(program).size();
  return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram program, char* code) {
  const Call call(__func__);
  const std::string made = std::move(code_of(program));
  made.copy(code, made.size());
  return NVRTC_SUCCESS;
}
}

}  // namespace brim::stand_in
