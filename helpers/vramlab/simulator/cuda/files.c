// The C library's functions that take a path. Each is given that path's place in the layer: see layer.c.
#include "layer.h"

#include <dirent.h>

// We pass six arguments on, a to f, whatever the function takes. Those beyond its own do no harm.
#define REPLACE(name)                                                        \
  long our_##name(long a, long b, long c, long d, long e, long f) asm(#name); \
  long our_##name(long a, long b, long c, long d, long e, long f)
#define BEFORE(name, changes) REPLACE(name) { changes; return ORIGINAL(name)(a, b, c, d, e, f); }
#define AT(folder, path, use) (path = (long)place_of(folder, (char *)path, use, __builtin_alloca(PATH_MAX)))
#define PATH(path, use) AT(AT_FDCWD, path, use)

static enum Use by_flags(int flags) {
  if (flags & O_EXCL && flags & O_CREAT) return CREATE;
  if (flags & O_TRUNC) return OVERWRITE;
  if (flags & (O_WRONLY | O_RDWR | O_CREAT)) return WRITE;
  return flags & O_NOFOLLOW ? READ_THE_LINK : READ;
}
static enum Use by_mode(long mode) {
  if (*(char *)mode == 'w') return OVERWRITE;
  return strpbrk((char *)mode, "a+") ? WRITE : READ;
}
static enum Use looking(int flags) { return flags & AT_SYMLINK_NOFOLLOW ? READ_THE_LINK : READ; }

// Many have a twin whose name ends in 64.
#define BOTH(name, changes) BEFORE(name, changes) BEFORE(name##64, changes)
BOTH(open, PATH(a, by_flags(b)))
BOTH(openat, AT(a, b, by_flags(c)))
BEFORE(__open_2, PATH(a, by_flags(b))) BEFORE(__open64_2, PATH(a, by_flags(b)))
BEFORE(__openat_2, AT(a, b, by_flags(c))) BEFORE(__openat64_2, AT(a, b, by_flags(c)))
BOTH(fopen, PATH(a, by_mode(b))) BOTH(freopen, PATH(a, by_mode(b)))
BOTH(creat, PATH(a, OVERWRITE)) BOTH(truncate, PATH(a, WRITE))

BOTH(stat, PATH(a, READ)) BOTH(lstat, PATH(a, READ_THE_LINK)) BOTH(fstatat, AT(a, b, looking(d)))
BOTH(statfs, PATH(a, READ)) BOTH(statvfs, PATH(a, READ)) BEFORE(statx, AT(a, b, looking(c)))
BEFORE(access, PATH(a, READ)) BEFORE(euidaccess, PATH(a, READ)) BEFORE(faccessat, AT(a, b, looking(d)))
BEFORE(readlink, PATH(a, READ_THE_LINK)) BEFORE(readlinkat, AT(a, b, READ_THE_LINK))
BEFORE(getxattr, PATH(a, READ)) BEFORE(listxattr, PATH(a, READ))
BEFORE(lgetxattr, PATH(a, READ_THE_LINK)) BEFORE(llistxattr, PATH(a, READ_THE_LINK))
BEFORE(opendir, PATH(a, READ)) BEFORE(chdir, PATH(a, READ))

BEFORE(mkdir, PATH(a, CREATE)) BEFORE(mkdirat, AT(a, b, CREATE)) BEFORE(mkfifo, PATH(a, CREATE))
BEFORE(symlink, PATH(b, CREATE)) BEFORE(symlinkat, AT(b, c, CREATE))
BEFORE(link, PATH(a, WRITE); PATH(b, CREATE)) BEFORE(linkat, AT(a, b, WRITE); AT(c, d, CREATE))
BEFORE(unlink, PATH(a, MOVE)) BEFORE(unlinkat, AT(a, b, MOVE)) BEFORE(rmdir, PATH(a, MOVE)) BEFORE(remove, PATH(a, MOVE))
BEFORE(rename, PATH(a, MOVE); PATH(b, MOVE))
BEFORE(renameat, AT(a, b, MOVE); AT(c, d, MOVE)) BEFORE(renameat2, AT(a, b, MOVE); AT(c, d, MOVE))
BEFORE(chmod, PATH(a, WRITE)) BEFORE(fchmodat, AT(a, b, WRITE)) BEFORE(setxattr, PATH(a, WRITE))
BEFORE(lchmod, PATH(a, WRITE)) BEFORE(lsetxattr, PATH(a, WRITE)) BEFORE(removexattr, PATH(a, WRITE))
BEFORE(chown, PATH(a, WRITE)) BEFORE(lchown, PATH(a, WRITE)) BEFORE(fchownat, AT(a, b, WRITE))
BEFORE(utime, PATH(a, WRITE)) BEFORE(utimes, PATH(a, WRITE)) BEFORE(utimensat, AT(a, b, WRITE))

// A file that is open only for reading may be the real one.
#define IF_WRITABLE(name) BEFORE(name, if (scratch && (fcntl(a, F_GETFL) & O_ACCMODE) == O_RDONLY) return 0)
IF_WRITABLE(fchmod) IF_WRITABLE(fchown) IF_WRITABLE(futimens)

// Programs that were built for an older C library call these for stat. Their first argument is a version.
#define OLD_STAT(name, ...) \
  REPLACE(name) { return syscall(SYS_newfstatat, __VA_ARGS__); } REPLACE(name##64) { return our_##name(a, b, c, d, e, f); }
OLD_STAT(__xstat, AT_FDCWD, PATH(b, READ), c, 0)
OLD_STAT(__lxstat, AT_FDCWD, PATH(b, READ_THE_LINK), c, AT_SYMLINK_NOFOLLOW)
OLD_STAT(__fxstatat, b, AT(b, c, looking(e)), d, e)

// A program or a library finds its other files by its own name, so that name changes only if the command wrote it.
static long if_written(long path) {
  static __thread char place[PATH_MAX]; // not on the stack: dlopen must be our last call, as it looks at its caller
  if (!path || !strchr((char *)path, '/')) return path;
  return is_in_the_layer(place_of(AT_FDCWD, (char *)path, READ, place)) ? (long)place : path;
}
BEFORE(execv, a = if_written(a)) BEFORE(execve, a = if_written(a)) BEFORE(dlopen, a = if_written(a))

// These choose the last six letters of a name, and write them into their argument.
#define TEMPORARY(name)                                                        \
  REPLACE(name) {                                                              \
    char *pattern = (char *)a;                                                 \
    long result = ORIGINAL(name)(PATH(a, CREATE), b);                          \
    memmove(pattern + strlen(pattern) - 6, (char *)a + strlen((char *)a) - 6, 6); \
    return result == a ? (long)pattern : result;                               \
  }
TEMPORARY(mkstemp) TEMPORARY(mkstemp64) TEMPORARY(mkostemp) TEMPORARY(mkostemp64) TEMPORARY(mkdtemp)

REPLACE(getcwd) { return (long)without_the_layer((char *)ORIGINAL(getcwd)(a, b)); }

REPLACE(realpath) {
  if (!scratch) return ((long (*)())dlsym(RTLD_NEXT, "__realpath_chk"))(a, b, (long)PATH_MAX);
  if (our_access(a, F_OK, 0, 0, 0, 0)) return 0;
  char *name = (char *)PATH(a, NAME);
  return (long)(b ? strcpy((char *)b, name) : strdup(name));
}

// A stand-in must not look like a link. With no type, the caller asks lstat.
REPLACE(readdir) {
  struct dirent *entry = (struct dirent *)ORIGINAL(readdir)(a);
  if (scratch && entry && entry->d_type == DT_LNK) entry->d_type = DT_UNKNOWN;
  return (long)entry;
}
REPLACE(readdir64) { return our_readdir(a, b, c, d, e, f); }
