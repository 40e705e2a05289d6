// What the card says about itself. The figures come from the environment, which cards.py fills.
#include "simulator.h"

#define WARP 32
#define THREADS_IN_A_BLOCK 1024
#define REGISTERS 65536
#define USUAL_SHARED_MEMORY 49152 // what a block gets without asking for more
#define DRIVER_VERSION 13000

// The numbers are those of the enum cudaDeviceAttr.
static int attribute(int which) {
  switch (which) {
  case 1: case 2: case 3: return THREADS_IN_A_BLOCK; // in all, along x, along y
  case 4: return 64;                                 // along z
  case 5: return INT_MAX;                            // blocks in a grid, along x
  case 6: case 7: return 65535;                      // along y, along z
  case 8: return USUAL_SHARED_MEMORY;
  case 10: return WARP;
  case 12: case 82: return REGISTERS;
  case 16: return figure("VRAMLAB_CARD_MULTIPROCESSORS");
  case 39: return figure("VRAMLAB_CARD_THREADS");
  case 75: return figure("VRAMLAB_CARD_CAPABILITY") / 10;
  case 76: return figure("VRAMLAB_CARD_CAPABILITY") % 10;
  case 81: case 97: return figure("VRAMLAB_CARD_SHARED_BYTES");
  case 106: return 16; // blocks on one multiprocessor
  default: return 1;   // "supported", or a speed that nothing here depends on
  }
}

int cudaDeviceGetAttribute(int *value, int which) { ANSWER(*value = attribute(which)); }
int cuDeviceGetAttribute(int *value, int which) { ANSWER(*value = attribute(which)); }

// Where cudaDeviceProp keeps each attribute. CUDA 13 removed some fields, so the later ones moved.
static const struct { int attribute, in_12, in_13; } PLACES[] = {
    {8, 296, 296},  {12, 304, 304}, {10, 308, 308}, {1, 320, 320},  {2, 324, 324},  {3, 328, 328},  {4, 332, 332},
    {5, 336, 336},  {6, 340, 340},  {7, 344, 344},  {75, 360, 360}, {76, 364, 364}, {16, 388, 384}, {41, 604, 588},
    {38, 616, 596}, {39, 624, 604}, {81, 640, 624}, {82, 648, 632}, {97, 696, 672}, {106, 712, 688},
};

static int describe(char *properties, int version) {
  memset(properties, 0, version == 12 ? 1032 : 1008);
  snprintf(properties, 256, "%s (simulated)", getenv("VRAMLAB_SIMULATED_GPU"));
  *(size_t *)(properties + 288) = figure("VRAMLAB_CARD_BYTES");
  for (size_t i = 0; i < sizeof PLACES / sizeof *PLACES; i++) {
    int place = version == 12 ? PLACES[i].in_12 : PLACES[i].in_13;
    *(int *)(properties + place) = attribute(PLACES[i].attribute);
  }
  return SUCCESS;
}

int cudaGetDeviceProperties_v2(char *properties) { return describe(properties, 12); }
int cudaGetDeviceProperties(char *properties) { return describe(properties, 13); }

// A program can choose its cards in the usual way, with a list of their numbers. It gets as many as it names.
static int cards(void) {
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (!visible) return figure("VRAMLAB_CARDS");
  int count = 0;
  for (int index, length; sscanf(visible, "%d%n", &index, &length) == 1 && index >= 0; count++) {
    visible += length + (visible[length] == ',');
  }
  return count;
}
int cudaGetDeviceCount(int *count) { ANSWER(*count = cards()); }
// NVML counts the hidden cards too.
int nvmlDeviceGetCount_v2(int *count) { ANSWER(*count = getenv("CUDA_VISIBLE_DEVICES") ? MOST_CARDS : cards()); }
int nvmlDeviceGetComputeRunningProcesses(void *card, int *count) { ANSWER(*count = 0); }

__thread int current_card;
int cudaSetDevice(int index) {
  if (index >= cards()) return INVALID_DEVICE;
  ANSWER(current_card = index);
}
int cudaDeviceCanAccessPeer(int *can, int card, int other) { ANSWER(*can = card != other); }
int cudaGetDevice(int *index) { ANSWER(*index = current_card); }
int cuDeviceGet(int *index) { ANSWER(*index = 0); }
int cuCtxGetDevice(int *index) { ANSWER(*index = 0); }
int cudaDriverGetVersion(int *version) { ANSWER(*version = DRIVER_VERSION); }
int cuDriverGetVersion(int *version) { ANSWER(*version = DRIVER_VERSION); }

// A compiled kernel, as libraries ask about it before they choose how to launch it.
int cudaFuncGetAttributes(int *attributes) {
  memset(attributes, 0, 48);
  attributes[6] = THREADS_IN_A_BLOCK;
  attributes[7] = REGISTERS / THREADS_IN_A_BLOCK / 2;
  // What it was compiled for. torch has no code of its own for 8.9, and its newer builds have none below 7.5.
  int capability = figure("VRAMLAB_CARD_CAPABILITY");
  if (capability == 89) capability = 86;
  attributes[8] = attributes[9] = capability < 75 ? 75 : capability;
  attributes[11] = USUAL_SHARED_MEMORY;
  return SUCCESS;
}
int cuFuncGetAttribute(int *value, int which) { ANSWER(*value = which == 0 ? THREADS_IN_A_BLOCK : 0); }
int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *blocks) { ANSWER(*blocks = 2); }
int cuOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks) { ANSWER(*blocks = 2); }
int cuOccupancyMaxActiveClusters(int *clusters) { ANSWER(*clusters = 2); }
