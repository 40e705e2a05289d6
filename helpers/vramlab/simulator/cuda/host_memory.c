// Beside a hollow card, large tensors on the host are hollow too. So a laptop can hold a 70B model that is offloaded.
#include "simulator.h"

#define LARGE 65536

// These two take the place of c10::alloc_cpu and c10::free_cpu, from which torch gets its CPU tensors.
void *_ZN3c109alloc_cpuEm(size_t size) {
  void *start = NULL;
  // What an operator needs to compute its values is the simulator's memory, so it is not counted.
  if (is_hollow && size >= LARGE && !simulator_is_in_an_operator()) allocate_block(&start, size, HOST);
  else if (size && posix_memalign(&start, 64, size)) allocate_block(&start, size, HOST);
  return start;
}
void _ZN3c108free_cpuEPv(void *start) {
  int may_be_a_block = start && (size_t)start % getpagesize() == 0;
  if (!may_be_a_block || !release_block(start)) free(start);
}

// Linux refuses to map a file of weights that is larger than the RAM, unless it is told to reserve nothing.
void *mmap(void *start, size_t size, int protection, int flags, int file, off_t offset) {
  if (is_hollow && file >= 0) flags |= MAP_NORESERVE;
  return (void *)syscall(SYS_mmap, start, size, (long)protection, (long)flags, (long)file, offset);
}
void *mmap64(void *, size_t, int, int, int, off_t) __attribute__((alias("mmap")));
