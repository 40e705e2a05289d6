// No kernel runs. Each launch is counted, and inside/simulated_kernels/ then writes its values from the CPU.
// A launch that nothing answers for is named.
#include "simulator.h"

static __thread int operators_running; // an operator can call others
static __thread int waiting;           // launches whose values are not written yet

// `rehearse` reads this file when the command has ended.
void write_note(const char *word, const char *text) {
  FILE *notes = fopen(getenv("VRAMLAB_SIMULATOR_NOTES") ?: "/dev/null", "a");
  if (!notes) return;
  fprintf(notes, "%s %s\n", word, text);
  fclose(notes);
}

// Each name is told once. Where all other values are real, the user is told at once too.
void simulator_no_values(const char *name) {
  static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  static struct Told { char *name; struct Told *next; } *told;
  pthread_mutex_lock(&lock);
  struct Told *one = told;
  while (one && strcmp(one->name, name)) one = one->next;
  if (!one) {
    one = malloc(sizeof *one);
    *one = (struct Told){strdup(name), told};
    told = one;
    if (!is_hollow) fprintf(stderr, "vramlab: the simulated card cannot compute %s. Its results are not real.\n", name);
    write_note("no_values", name);
  }
  pthread_mutex_unlock(&lock);
}

void simulator_enter(void) { operators_running++; }
int simulator_is_in_an_operator(void) { return operators_running; }
int simulator_waiting(void) { return waiting; }

// An operator without values leaves its work to the one that called it. With no caller left, it is named.
void simulator_leave(int has_no_values, const char *name) {
  operators_running--;
  waiting = has_no_values && operators_running;
  if (has_no_values && !operators_running) simulator_no_values(name);
}

int launch(const char *kernel) {
  if (operators_running) waiting++;
  else simulator_no_values(kernel);
  return SUCCESS;
}

// A kernel that was compiled in advance has no name here, so we name the library that launched it.
static int launch_from(void *caller) {
  char name[256] = "a kernel";
  Dl_info found;
  if (!operators_running && dladdr(caller, &found)) snprintf(name, sizeof name, "a kernel in %s", basename(found.dli_fname));
  return launch(name);
}

#define LAUNCHES(name) int name(void) { return launch_from(__builtin_return_address(0)); }
LAUNCHES(cudaLaunchKernel)
LAUNCHES(cudaLaunchKernelExC)
LAUNCHES(cudaLaunchCooperativeKernel)
LAUNCHES(__cudaLaunchKernel)

// cuBLAS has each product in four types: single, double, complex and double complex.
#define LAUNCHES_IN_EACH_TYPE(name) \
  LAUNCHES(cublasS##name) LAUNCHES(cublasD##name) LAUNCHES(cublasC##name) LAUNCHES(cublasZ##name)
LAUNCHES_IN_EACH_TYPE(gemm_v2)
LAUNCHES_IN_EACH_TYPE(gemv_v2)
LAUNCHES_IN_EACH_TYPE(gemmStridedBatched)
LAUNCHES_IN_EACH_TYPE(dot_v2)
LAUNCHES_IN_EACH_TYPE(trsm_v2)
LAUNCHES_IN_EACH_TYPE(trsmBatched)
LAUNCHES(cublasSgemmEx)
LAUNCHES(cublasGemmEx)
LAUNCHES(cublasGemmStridedBatchedEx)
LAUNCHES(cublasDotEx)
LAUNCHES(cublasLtMatmul)
LAUNCHES(cudnnBackendExecute)
LAUNCHES(cudnnBatchNormalizationForwardTrainingEx)
LAUNCHES(cudnnBatchNormalizationForwardInference)
LAUNCHES(cudnnBatchNormalizationBackwardEx)

// A kernel that is compiled while the program runs, as Triton's are. Its handle is its name.
int cuModuleGetFunction(char **kernel, void *module, const char *name) { ANSWER(*kernel = strdup(name)); }
int cuLaunchKernel(const char *kernel) { return launch(kernel); }
int cuLaunchKernelEx(void *configuration, const char *kernel) { return launch(kernel); }
