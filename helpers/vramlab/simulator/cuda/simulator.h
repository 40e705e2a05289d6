// These files stand in for NVIDIA's driver and for a part of its runtime. They include none of NVIDIA's headers,
// so each function declares only its first arguments, up to the last one that it uses. C allows the caller to pass more.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { SUCCESS = 0, OUT_OF_MEMORY = 2, INVALID_DEVICE = 101, NOT_SUPPORTED = 801 };

// CUDA's functions write their answer through a pointer, and return a status.
#define ANSWER(assignment) return (assignment), SUCCESS
#define DOES_NOTHING(name) int name(void) { return SUCCESS; }
// A handle only has to differ from all others. Its zeros make a real library refuse it.
#define MAKES_A_HANDLE(name) int name(void **handle) { ANSWER(*handle = calloc(1, 4096)); }

static inline long figure(const char *name) { return atol(getenv(name) ?: "0"); }

// The C library's own function, where one of ours has taken its name.
#define ORIGINAL(name) ({ static void *found; (long (*)())(found ?: (found = dlsym(RTLD_NEXT, #name))); })

#define MOST_CARDS 1024
extern __thread int current_card;
extern int is_hollow; // large tensors get no values
enum Kind { PINNED = 1, DEVICE = 2, MANAGED = 3, HOST }; // the first three as in cudaMemoryType
int allocate_block(void **start, size_t size, enum Kind kind);
int release_block(void *start);
int launch(const char *kernel);
int simulator_waiting(void);
int simulator_is_in_an_operator(void);
void simulator_no_values(const char *name);
void write_note(const char *word, const char *text);
