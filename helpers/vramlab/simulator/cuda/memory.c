// The card's memory is the host's. A page takes no RAM until something writes to it.
#include "simulator.h"

enum Kind { PINNED = 1, DEVICE = 2, MANAGED = 3 }; // as in cudaMemoryType
enum { DEVICE_TO_HOST = 2 };

static struct Block { char *start; size_t size; enum Kind kind; struct Block *next; } *blocks;
static size_t used;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

static size_t free_bytes(void) { return figure("VRAMLAB_CARD_BYTES") - figure("VRAMLAB_CARD_CONTEXT_BYTES") - used; }

static int allocate(void **start, size_t size, enum Kind kind) {
  int status = OUT_OF_MEMORY;
  pthread_mutex_lock(&lock);
  if (kind != DEVICE || size <= free_bytes()) {
    *start = mmap(NULL, size ?: 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (*start == MAP_FAILED) { // the card has room, so this must not look like the card's error
      perror("vramlab: this machine cannot give the simulated card its memory");
      abort();
    }
    struct Block *block = malloc(sizeof *block);
    *block = (struct Block){*start, size, kind, blocks};
    blocks = block;
    used += kind == DEVICE ? size : 0;
    status = SUCCESS;
  }
  pthread_mutex_unlock(&lock);
  return status;
}

static int release(void *start) {
  pthread_mutex_lock(&lock);
  struct Block **link = &blocks;
  while (*link && (*link)->start != start) link = &(*link)->next;
  struct Block *block = *link;
  if (block) {
    munmap(start, block->size ?: 1);
    used -= block->kind == DEVICE ? block->size : 0;
    *link = block->next;
    free(block);
  }
  pthread_mutex_unlock(&lock);
  return SUCCESS;
}

int cudaMalloc(void **start, size_t size) { return allocate(start, size, DEVICE); }
int cudaMallocManaged(void **start, size_t size) { return allocate(start, size, MANAGED); }
int cudaHostAlloc(void **start, size_t size) { return allocate(start, size, PINNED); }
int cudaFree(void *start) { return release(start); }
int cudaFreeHost(void *start) { return release(start); }

int cudaMemGetInfo(size_t *free, size_t *total) {
  *total = figure("VRAMLAB_CARD_BYTES");
  ANSWER(*free = free_bytes());
}

int cudaPointerGetAttributes(struct { int kind, device; void *on_device, *on_host; } *attributes, char *address) {
  memset(attributes, 0, sizeof *attributes);
  pthread_mutex_lock(&lock);
  for (struct Block *block = blocks; block; block = block->next) {
    if (block->start <= address && address < block->start + block->size) attributes->kind = block->kind;
  }
  pthread_mutex_unlock(&lock);
  ANSWER(attributes->on_device = attributes->on_host = address);
}
int cuPointerGetAttribute(void **on_device, int which, void *address) { ANSWER(*on_device = address); }

int cudaMemcpyAsync(void *to, const void *from, size_t size, int direction) {
  // An operator that reads back what its own kernel wrote, such as a count, would get garbage. It gets zero.
  if (direction == DEVICE_TO_HOST && simulator_waiting()) ANSWER(memset(to, 0, size));
  ANSWER(memmove(to, from, size));
}
int cudaMemcpy(void *to, const void *from, size_t size, int direction) { return cudaMemcpyAsync(to, from, size, direction); }
int cudaMemsetAsync(void *start, int value, size_t size) { ANSWER(memset(start, value, size)); }
int cudaMemset(void *start, int value, size_t size) { ANSWER(memset(start, value, size)); }
DOES_NOTHING(cudaHostRegister)
DOES_NOTHING(cudaHostUnregister)
DOES_NOTHING(cudaMemPrefetchAsync)
