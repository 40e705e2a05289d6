// The calls around a launch: streams, events, contexts, and the settings of cuBLAS and cuDNN.
// A call that is not listed reaches NVIDIA's own library, which finds no driver and fails with an error.
#include "simulator.h"

// All work is finished at once, so nothing ever has to wait.
MAKES_A_HANDLE(cudaStreamCreateWithPriority)
int cudaEventCreateWithFlags(void **event) { ANSWER(*event = malloc(1)); }
int cudaEventDestroy(void *event) { ANSWER(free(event)); }
int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) { ANSWER((*least = 0, *greatest = -3)); }
DOES_NOTHING(cudaDeviceSynchronize) DOES_NOTHING(cudaStreamSynchronize) DOES_NOTHING(cudaEventSynchronize)
DOES_NOTHING(cudaStreamQuery) DOES_NOTHING(cudaStreamWaitEvent) DOES_NOTHING(cudaStreamDestroy)
DOES_NOTHING(cudaEventQuery) DOES_NOTHING(cudaEventRecord) DOES_NOTHING(cudaEventRecordWithFlags)
DOES_NOTHING(cudaGetLastError) DOES_NOTHING(cudaPeekAtLastError) DOES_NOTHING(cudaFuncSetAttribute)

// The simulator knows no times. Libraries divide by this one, so it is not zero.
int cudaEventElapsedTime(float *milliseconds) { ANSWER(*milliseconds = 1); }

// No stream is ever recording a CUDA graph.
int cudaStreamIsCapturing(void *stream, int *is_recording) { ANSWER(*is_recording = 0); }
int cudaStreamGetCaptureInfo(void *stream, int *is_recording) { ANSWER(*is_recording = 0); }
int cudaStreamGetCaptureInfo_v2(void *stream, int *is_recording) { ANSWER(*is_recording = 0); }
DOES_NOTHING(cudaThreadExchangeStreamCaptureMode)

// What `kernel<<<grid, block>>>()` is compiled to.
DOES_NOTHING(__cudaPushCallConfiguration) DOES_NOTHING(__cudaPopCallConfiguration) DOES_NOTHING(__cudaGetKernel)

// The driver. torch looks up many of its functions at the start, and calls few of them.
static int not_supported(void) { return NOT_SUPPORTED; }
int cudaGetDriverEntryPoint(const char *name, void **function, long flags, int *status) {
  *function = dlsym(RTLD_DEFAULT, name) ?: not_supported;
  if (status) *status = SUCCESS;
  return SUCCESS;
}
int cudaGetDriverEntryPointByVersion(const char *name, void **function, int version, long flags, int *status) {
  return cudaGetDriverEntryPoint(name, function, flags, status);
}
int cuGetErrorString(int error, const char **text) { ANSWER(*text = "the simulated card does not support this"); }
int cuCtxGetCurrent(const void **context) { ANSWER(*context = "the only context"); }
int cuDevicePrimaryCtxGetState(int card, int *flags, int *is_active) { ANSWER((*flags = 0, *is_active = 1)); }
MAKES_A_HANDLE(cuDevicePrimaryCtxRetain) MAKES_A_HANDLE(cuModuleLoad) MAKES_A_HANDLE(cuModuleLoadData)
DOES_NOTHING(cuCtxSetCurrent) DOES_NOTHING(cuCtxGetLimit) DOES_NOTHING(cuCtxSetLimit) DOES_NOTHING(cuModuleUnload)
DOES_NOTHING(cuFuncSetAttribute) DOES_NOTHING(cuFuncSetCacheConfig)
DOES_NOTHING(cuTensorMapEncodeTiled) DOES_NOTHING(cuTensorMapEncodeIm2col)

// NVML, which torch asks when it counts the cards and when it writes an out-of-memory message.
DOES_NOTHING(nvmlInit) DOES_NOTHING(nvmlInit_v2) DOES_NOTHING(nvmlDeviceGetHandleByPciBusId_v2)
DOES_NOTHING(nvmlDeviceGetNvLinkRemoteDeviceType) DOES_NOTHING(nvmlDeviceGetNvLinkRemotePciInfo_v2)
DOES_NOTHING(nvmlSystemGetCudaDriverVersion_v2) DOES_NOTHING(nvmlDeviceGetGpuFabricInfoV)

// cuBLAS. torch gives each handle a workspace from its own allocator, so that memory is counted.
MAKES_A_HANDLE(cublasCreate_v2) MAKES_A_HANDLE(cublasLtCreate)
int cublasGetMathMode(void *handle, int *mode) { ANSWER(*mode = 0); }
int cublasLtMatmulAlgoGetHeuristic(void *handle, void *product, void *a, void *b, void *c, void *d, void *preference,
                                   int wanted, void *algorithms, int *found) { ANSWER(*found = 1); }
DOES_NOTHING(cublasDestroy_v2) DOES_NOTHING(cublasSetStream_v2) DOES_NOTHING(cublasSetWorkspace_v2)
DOES_NOTHING(cublasSetMathMode) DOES_NOTHING(cublasGetPointerMode_v2) DOES_NOTHING(cublasSetPointerMode_v2)
#define DESCRIPTOR(name) DOES_NOTHING(name##Create) DOES_NOTHING(name##SetAttribute) DOES_NOTHING(name##Destroy)
DESCRIPTOR(cublasLtMatmulDesc) DESCRIPTOR(cublasLtMatmulPreference) DESCRIPTOR(cublasLtMatrixLayout)

// cuDNN. It offers one way to run everything, and that way needs no workspace.
MAKES_A_HANDLE(cudnnCreate)
int cudnnBackendCreateDescriptor(int kind, void **descriptor) { ANSWER(*descriptor = malloc(1)); }
int cudnnBackendDestroyDescriptor(void *descriptor) { ANSWER(free(descriptor)); }
int cudnnBackendGetAttribute(void *descriptor, int which, int type, long wanted, long *found, void *values) {
  enum { INT64 = 3, ENGINE_CHOICES = 202, SHARED_MEMORY = 304 };
  if (found) *found = which == ENGINE_CHOICES;
  if (values && type == INT64) *(long *)values = 0;
  if (values && which == SHARED_MEMORY) *(int *)values = 0;
  return SUCCESS;
}
DOES_NOTHING(cudnnDestroy) DOES_NOTHING(cudnnSetStream)
DOES_NOTHING(cudnnCreateTensorDescriptor) DOES_NOTHING(cudnnSetTensorNdDescriptor) DOES_NOTHING(cudnnDestroyTensorDescriptor)
// Batch norm asks for three sizes of scratch. Each answer is the last of many arguments.
#define FIVE(name) long name##1, long name##2, long name##3, long name##4, long name##5
int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(FIVE(a), size_t *size) { ANSWER(*size = 0); }
int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(FIVE(a), long f, long g, long h, size_t *size) { ANSWER(*size = 0); }
int cudnnGetBatchNormalizationBackwardExWorkspaceSize(FIVE(a), FIVE(b), size_t *size) { ANSWER(*size = 0); }
DOES_NOTHING(cudnnBackendSetAttribute) DOES_NOTHING(cudnnBackendFinalize)
