// A rehearsal sends nothing. It can connect only to its own servers, and to the hub while it reads from there.
#include "layer.h"

#include <arpa/inet.h>
#include <netdb.h>

static __thread int is_reading_the_hub;
void simulator_allow_the_hub(int is_allowed) { is_reading_the_hub = is_allowed; }

// A file in the rehearsal's folder marks each port on which one of its processes listens.
static int port_file(const void *address, char *path) {
  const struct sockaddr_in *internet = address; // IPv6 has its port in the same place
  snprintf(path, PATH_MAX, "%s/port-%d", scratch, ntohs(internet->sin_port));
  return internet->sin_family == AF_INET || internet->sin_family == AF_INET6;
}

int listen(int socket, int backlog) {
  int status = ORIGINAL(listen)(socket, backlog);
  struct sockaddr_storage address;
  socklen_t size = sizeof address;
  char path[PATH_MAX];
  if (scratch && !status && !getsockname(socket, (void *)&address, &size) && port_file(&address, path)) close(creat(path, 0600));
  return status;
}

int our_connect(int socket, const struct sockaddr *address, socklen_t size) asm("connect");
int our_connect(int socket, const struct sockaddr *address, socklen_t size) {
  char path[PATH_MAX], host[NI_MAXHOST];
  int type = 0;
  getsockopt(socket, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){sizeof type});
  int is_guarded = scratch && !is_reading_the_hub && type == SOCK_STREAM && port_file(address, path);
  if (!is_guarded || !access(path, F_OK)) return ORIGINAL(connect)(socket, address, size);

  getnameinfo(address, size, host, sizeof host, NULL, 0, NI_NUMERICHOST);
  // Launchers connect to this machine only to see whether a port is free.
  if (strncmp(host, "127.", 4) && strcmp(host, "::1")) write_note("refused", host);
  errno = ECONNREFUSED;
  return -1;
}
