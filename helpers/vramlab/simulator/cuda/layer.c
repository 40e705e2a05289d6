// A layer over all files. The command sees its own changes, but they go to a folder that `rehearse` then removes.
//
// The layer is a tree like the real one. At first it holds only stand-ins: links to the real files and folders.
// Before something in a folder changes, that folder's stand-in becomes a folder of stand-ins. Before a file is written,
// its stand-in becomes a copy. So to remove or rename a file is to remove or rename its stand-in.
#include "layer.h"

#include <dirent.h>
#include <sys/file.h>
#include <sys/sendfile.h>
#include <sys/stat.h>

#define STAND_IN "/./" // its link begins so, which tells it from a link of the user's
#define MOST_LINKS 40
#define PRINT(path, ...) snprintf(path, PATH_MAX, __VA_ARGS__)

char *scratch; // the rehearsal's own folder; there is no layer without it
static char *cache, layer[PATH_MAX];
static __thread int is_busy; // our own calls must reach the real files

__attribute__((constructor)) static void start(void) {
  if (!getenv("VRAMLAB_SCRATCH")) return;
  cache = strdup(getenv("VRAMLAB_SIMULATOR_CACHE"));
  PRINT(layer, "%s/files", getenv("VRAMLAB_SCRATCH"));
  scratch = strdup(getenv("VRAMLAB_SCRATCH"));
}

static int is_inside(const char *path, const char *folder) {
  size_t length = strlen(folder);
  return !strncmp(path, folder, length) && (path[length] == '/' || !path[length]);
}
static int is_ours(const char *path) { return is_inside(path, scratch) || is_inside(path, cache); }
int is_in_the_layer(const char *path) { return scratch && path && is_inside(path, layer); }

// From a place in the layer to the name under which the command knows it.
char *without_the_layer(char *path) {
  if (!is_in_the_layer(path)) return path;
  const char *rest = path[strlen(layer)] ? path + strlen(layer) : "/";
  return memmove(path, rest, strlen(rest) + 1);
}

static int read_link(const char *path, char *target) {
  long length = readlink(path, target, PATH_MAX - 1);
  target[length > 0 ? length : 0] = 0;
  return length > 0;
}

static int stands_in_for(const char *path, char *real) {
  if (!is_in_the_layer(path) || !read_link(path, real) || strncmp(real, STAND_IN, 3)) return 0;
  memmove(real, real + 2, strlen(real) - 1);
  return 1;
}

// Walks along an absolute path, as the kernel would. `name` becomes its name without links, and `place` is where it is.
static void walk(char *name, int follows_last_link, char *place) {
  char path[PATH_MAX], target[PATH_MAX], next[PATH_MAX], *rest = strcpy(path, name);
  name[0] = 0;
  strcpy(place, layer);
  for (int links = 0; rest && links < MOST_LINKS;) {
    char *part = strsep(&rest, "/");
    if (!*part || !strcmp(part, ".")) continue;
    char *end = name + strlen(name);
    if (!strcmp(part, "..")) {
      PRINT(next, "%.*s/%s", *name ? (int)(strrchr(name, '/') - name) : 0, name, rest ?: "");
    } else {
      snprintf(end, PATH_MAX - strlen(name), "/%s", part);
      snprintf(place + strlen(place), PATH_MAX - strlen(place), "/%s", part);
      if (!strcmp(name, "/proc")) { // only the kernel can follow the links in there
        PRINT(name, "/proc/%s", rest ?: "");
        strcpy(place, name);
        return;
      }
      if (stands_in_for(place, target)) strcpy(place, target);
      if (is_ours(name)) strcpy(place, name);
      if ((!rest && !follows_last_link) || !read_link(place, target)) continue;
      *end = 0;
      PRINT(next, "%s/%s%s%s", *target == '/' ? "" : name, target, rest ? "/" : "", rest ?: "");
      links++;
    }
    rest = strcpy(path, next); // after ".." or a link, start again at the root
    name[0] = 0;
    strcpy(place, layer);
  }
}

// Turns a stand-in into a folder of stand-ins, or into a copy of its file.
static void take_over(const char *path, enum Use use) {
  char real[PATH_MAX], made[PATH_MAX], from[PATH_MAX], to[PATH_MAX];
  struct stat facts;
  if (!stands_in_for(path, real) || lstat(real, &facts)) return;
  PRINT(made, "%s/being-made", scratch);
  if (S_ISDIR(facts.st_mode)) {
    mkdir(made, facts.st_mode | S_IRWXU);
    DIR *folder = opendir(real);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
      PRINT(from, "/.%s/%s", real, entry->d_name);
      PRINT(to, "%s/%s", made, entry->d_name);
      symlink(from, to);
    }
    if (folder) closedir(folder);
  } else if (S_ISREG(facts.st_mode) && use != MOVE) {
    int source = open(real, O_RDONLY), copy = open(made, O_WRONLY | O_CREAT, facts.st_mode);
    while (use != OVERWRITE && sendfile(copy, source, NULL, 1 << 30) > 0) continue;
    futimens(copy, (struct timespec[]){facts.st_atim, facts.st_mtim});
    close(source);
    close(copy);
  } else {
    return;
  }
  // An exchange leaves no moment in which another process finds nothing there. Not every file system has it.
  int is_exchanged = !renameat2(AT_FDCWD, made, AT_FDCWD, path, RENAME_EXCHANGE);
  unlink(is_exchanged ? made : path);
  if (!is_exchanged) rename(made, path);

  // What is inside a folder that moves must not be known by its old name any more.
  DIR *moving = use == MOVE ? opendir(path) : NULL;
  for (struct dirent *entry; moving && (entry = readdir(moving));) {
    PRINT(to, "%s/%s", path, entry->d_name);
    take_over(to, MOVE);
  }
  if (moving) closedir(moving);
}

static void prepare_a_change(const char *name, enum Use use, char *place) {
  struct stat facts;
  if (is_ours(name) || is_inside(name, "/proc") || is_inside(name, "/sys")) return;
  if (!lstat(place, &facts)) {
    int is_a_device_or_pipe = !S_ISREG(facts.st_mode) && !S_ISDIR(facts.st_mode) && !S_ISLNK(facts.st_mode);
    if (use == CREATE || (is_a_device_or_pipe && use != MOVE)) return;
  }
  int lock = open(scratch, O_RDONLY | O_CLOEXEC);
  flock(lock, LOCK_EX);
  PRINT(place, "%s%s", layer, name);
  for (char *slash = place + strlen(layer); (slash = strchr(slash + 1, '/'));) { // each folder on the way
    *slash = 0;
    take_over(place, WRITE);
    *slash = '/';
  }
  take_over(place, use);
  flock(lock, LOCK_UN);
  close(lock);
}

const char *place_of(int folder, const char *path, enum Use use, char *place) {
  if (!scratch || is_busy || !path || !*path) return path;
  char name[PATH_MAX] = "", link[PATH_MAX];
  int earlier_error = errno;
  is_busy = 1;
  if (*path != '/') {
    if (folder == AT_FDCWD) PRINT(link, "/proc/self/cwd");
    else PRINT(link, "/proc/self/fd/%d", folder);
    read_link(link, name);
    without_the_layer(name);
  }
  snprintf(name + strlen(name), PATH_MAX - strlen(name), "/%s", path);
  walk(name, use != READ_THE_LINK && use != CREATE && use != MOVE, place);
  if (use == NAME) PRINT(place, "%s", *name ? name : "/");
  if (use >= WRITE && *name) prepare_a_change(name, use, place);
  is_busy = 0;
  errno = earlier_error;
  return place;
}
