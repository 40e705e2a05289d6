// The card's memory is the host's. A page takes no RAM until something writes to it.
#include "simulator.h"

#define PAGE ((size_t)getpagesize())
enum { DEVICE_TO_HOST = 2 };

int is_hollow;
static struct Block { char *start; size_t size; enum Kind kind; int card; struct Block *next; } *blocks;
static size_t used[MOST_CARDS], on_host, most_on_host;
// No address is given out twice, so what is known about a freed tensor never passes for a new one's.
static char *next_address = (char *)(1L << 45);

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static void lock(void) { pthread_mutex_lock(&mutex); }
static void unlock(void) { pthread_mutex_unlock(&mutex); }

__attribute__((constructor)) static void start(void) {
  is_hollow = figure("VRAMLAB_SIMULATOR_IS_HOLLOW");
  pthread_atfork(lock, unlock, unlock); // a data loader's worker must not begin with a lock that is taken
}

static size_t free_bytes(void) {
  return figure("VRAMLAB_CARD_BYTES") - figure("VRAMLAB_CARD_CONTEXT_BYTES") - used[current_card];
}

// Call this with the lock.
static void *map(size_t size) {
  void *start = mmap(next_address, size ?: 1, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) { // the card has room, so this must not look like the card's error
    perror("vramlab: this machine cannot give the simulated card its memory");
    abort();
  }
  if (is_hollow) madvise(start, size, MADV_NOHUGEPAGE); // or one written byte could take 2 MiB
  next_address += (size / PAGE + 1) * PAGE;
  return start;
}

int allocate_block(void **start, size_t size, enum Kind kind) {
  if (kind == DEVICE && current_card) write_note("second_card", "");
  lock();
  int has_room = kind != DEVICE || size <= free_bytes();
  if (has_room) {
    struct Block *block = malloc(sizeof *block);
    *start = map(size);
    *block = (struct Block){*start, size, kind, current_card, blocks};
    blocks = block;
    if (kind == DEVICE) used[current_card] += size;
    else on_host += size;
    if (on_host > most_on_host) most_on_host = on_host;
  }
  unlock();
  return has_room ? SUCCESS : OUT_OF_MEMORY;
}

// Returns whether there was such a block.
int release_block(void *start) {
  lock();
  struct Block **link = &blocks;
  while (*link && (*link)->start != start) link = &(*link)->next;
  struct Block *block = *link;
  int was_found = block != NULL;
  if (was_found) {
    munmap(start, block->size ?: 1);
    if (block->kind == DEVICE) used[block->card] -= block->size;
    else on_host -= block->size;
    *link = block->next;
    free(block);
  }
  unlock();
  return was_found;
}

int cudaMalloc(void **start, size_t size) { return allocate_block(start, size, DEVICE); }
int cudaHostAlloc(void **start, size_t size) { return allocate_block(start, size, PINNED); }
int cudaMallocManaged(void **start, size_t size) {
  write_note("paged", "");
  return allocate_block(start, size, MANAGED);
}
int cudaFree(void *start) { ANSWER(release_block(start)); }
int cudaFreeHost(void *start) { ANSWER(release_block(start)); }

// With expandable_segments, torch reserves addresses first, and then puts pieces of the card behind them.
int cuMemAddressReserve(void **start, size_t size) {
  lock();
  *start = map(size);
  ANSWER(unlock());
}
int cuMemAddressFree(void *start, size_t size) { ANSWER(munmap(start, size)); }
int cuMemCreate(void **piece, size_t size) { return allocate_block(piece, size, DEVICE); }
int cuMemRelease(void *piece) { ANSWER(release_block(piece)); }
int cuMemUnmap(void *start, size_t size) { ANSWER(madvise(start, size, MADV_DONTNEED)); }
int cuMemGetAllocationGranularity(size_t *size) { ANSWER(*size = 2 << 20); }
DOES_NOTHING(cuMemMap) DOES_NOTHING(cuMemSetAccess)

int cudaMemGetInfo(size_t *free, size_t *total) {
  *total = figure("VRAMLAB_CARD_BYTES");
  ANSWER(*free = free_bytes());
}

// The most that the blocks on the host have held, since this was last asked.
size_t simulator_most_on_host(void) {
  size_t most = most_on_host;
  most_on_host = on_host;
  return most;
}

int cudaPointerGetAttributes(struct { int kind, device; void *on_device, *on_host; } *attributes, char *address) {
  memset(attributes, 0, sizeof *attributes);
  lock();
  for (struct Block *block = blocks; block; block = block->next) {
    int is_inside = block->start <= address && address < block->start + block->size;
    if (is_inside && block->kind != HOST) attributes->kind = block->kind;
  }
  unlock();
  ANSWER(attributes->on_device = attributes->on_host = address);
}
int cuPointerGetAttribute(void **on_device, int which, void *address) { ANSWER(*on_device = address); }

// On a hollow card, a copy inside an operator is one more kernel: Python decides whether its values are needed.
static int is_left_to_python(void) { return is_hollow && simulator_is_in_an_operator(); }

int cudaMemcpyAsync(void *to, const void *from, size_t size, int direction) {
  // An operator that reads back what its own kernel wrote, such as a count, would get garbage. It gets zero.
  if (direction == DEVICE_TO_HOST && simulator_waiting() && (size <= PAGE || !is_hollow)) ANSWER(memset(to, 0, size));
  if (is_left_to_python()) return launch("a copy");
  ANSWER(memmove(to, from, size));
}
int cudaMemsetAsync(void *start, int value, size_t size) {
  if (is_left_to_python()) return launch("a fill");
  ANSWER(memset(start, value, size));
}
int cudaMemcpy(void *to, const void *from, size_t size, int direction) { return cudaMemcpyAsync(to, from, size, direction); }
int cudaMemset(void *start, int value, size_t size) { return cudaMemsetAsync(start, value, size); }
DOES_NOTHING(cudaHostRegister)
DOES_NOTHING(cudaHostUnregister)
DOES_NOTHING(cudaMemPrefetchAsync)
