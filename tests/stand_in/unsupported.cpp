// Functions of the driver that Brim does not call, but that NVRTC and cuDNN look for.

constexpr int not_supported = 801;

#define UNSUPPORTED(function) \
  extern "C" int function() { return not_supported; }

UNSUPPORTED(cuCtxGetCurrent)
UNSUPPORTED(cuCtxGetLimit)
UNSUPPORTED(cuCtxPopCurrent)
UNSUPPORTED(cuCtxPushCurrent)
UNSUPPORTED(cuDeviceGetCount)
UNSUPPORTED(cuDriverGetVersion)
UNSUPPORTED(cuGetErrorName)
UNSUPPORTED(cuGetExportTable)
UNSUPPORTED(cuKernelGetAttribute)
UNSUPPORTED(cuKernelGetFunction)
UNSUPPORTED(cuKernelSetAttribute)
UNSUPPORTED(cuLaunchCooperativeKernel)
UNSUPPORTED(cuLaunchKernelEx)
UNSUPPORTED(cuLibraryGetKernel)
UNSUPPORTED(cuLibraryLoadData)
UNSUPPORTED(cuLibraryLoadFromFile)
UNSUPPORTED(cuLibraryUnload)
UNSUPPORTED(cuLinkAddData)
UNSUPPORTED(cuLinkComplete)
UNSUPPORTED(cuLinkCreate)
UNSUPPORTED(cuLinkDestroy)
UNSUPPORTED(cuOccupancyMaxPotentialClusterSize)
UNSUPPORTED(cuStreamGetCtx)
UNSUPPORTED(cuTensorMapEncodeIm2col)
UNSUPPORTED(cuTensorMapEncodeTiled)
