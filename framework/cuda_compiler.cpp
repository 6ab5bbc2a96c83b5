#include <cuda.h>
#include <nvrtc.h>

#include <array>
#include <memory>

#include "brim/framework/cuda_driver.h"
#include "brim/framework/shared_library.h"

namespace brim::detail::cuda {
namespace {

struct Nvrtc {
  SharedLibrary library{text("libnvrtc.so.{}", CUDA_VERSION / 1000)};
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

}  // namespace

const std::string& why_no_compiler() { return load_once<Nvrtc>().failure; }

std::string compile(const std::string& source, int architecture) {
  check<Error>(why_no_compiler().empty(), "cuda: cannot compile: {}", why_no_compiler());
  const Nvrtc& api = *load_once<Nvrtc>().api;
  nvrtcProgram program = nullptr;
  api.require(api.nvrtcCreateProgram(&program, source.c_str(), "brim.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(&program, api.nvrtcDestroyProgram);

  const std::string target = text("--gpu-architecture=sm_{}", architecture);
  // Without contraction, a product and a sum round as they do on the CPU.
  const std::array options{target.c_str(), "--std=c++17", "--fmad=false", "--device-as-default-execution-space"};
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
