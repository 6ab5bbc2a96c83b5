#include <cuda.h>
#include <nvrtc.h>

#include <array>
#include <memory>
#include <vector>

#include "brim/backends/cuda/runtime/gpu.h"
#include "brim/backends/cuda/runtime/library.h"

namespace brim::detail::cuda {
namespace {

// Without contraction, a product and a sum round as they do on the CPU.
constexpr std::array fixed_options{"--std=c++17", "--fmad=false", "--device-as-default-execution-space"};

struct Nvrtc {
  Library library{text("libnvrtc.so.{}", CUDA_VERSION / 1000), "libnvrtc-builtins.so.*"};
  BRIM_IMPORT(nvrtcVersion);
  BRIM_IMPORT(nvrtcGetErrorString);
  BRIM_IMPORT(nvrtcCreateProgram);
  BRIM_IMPORT(nvrtcDestroyProgram);
  BRIM_IMPORT(nvrtcCompileProgram);
  BRIM_IMPORT(nvrtcGetProgramLogSize);
  BRIM_IMPORT(nvrtcGetProgramLog);
  BRIM_IMPORT(nvrtcGetCUBINSize);
  BRIM_IMPORT(nvrtcGetCUBIN);

  void require(nvrtcResult result) const {
    if (result != NVRTC_SUCCESS) fail<Error>("cuda: {}", nvrtcGetErrorString(result));
  }
};

const Nvrtc& nvrtc() {
  check<Error>(why_no_compiler().empty(), "cuda: cannot compile: {}", why_no_compiler());
  return *load_once<Nvrtc>().api;
}

}  // namespace

const std::string& why_no_compiler() { return load_once<Nvrtc>().failure; }

std::string compiler_identity() {
  int major = 0;
  int minor = 0;
  nvrtc().require(nvrtc().nvrtcVersion(&major, &minor));
  return text("NVRTC {}.{} {}", major, minor, comma_separated(fixed_options));
}

std::string compile(const std::string& source, int architecture) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  api.require(api.nvrtcCreateProgram(&program, source.c_str(), "brim.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(&program, api.nvrtcDestroyProgram);

  const std::string target = text("--gpu-architecture=sm_{}", architecture);
  std::vector<const char*> options(fixed_options.begin(), fixed_options.end());
  options.push_back(target.c_str());
  size_t size = 0;
  if (api.nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    api.require(api.nvrtcGetProgramLogSize(program, &size));
    std::string log(size, '\0');
    api.require(api.nvrtcGetProgramLog(program, log.data()));
    fail<Error>("cuda: a kernel does not compile for sm_{}: {}", architecture, log.c_str());
  }
  api.require(api.nvrtcGetCUBINSize(program, &size));
  std::string code(size, '\0');
  api.require(api.nvrtcGetCUBIN(program, code.data()));
  return code;
}

}  // namespace brim::detail::cuda
