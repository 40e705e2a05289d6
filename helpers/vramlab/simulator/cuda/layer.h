#include "simulator.h"

// What a call is about to do with a path. Those from WRITE on change something. MOVE also stands for removing.
enum Use { NAME, READ, READ_THE_LINK, WRITE, OVERWRITE, CREATE, MOVE };

extern char *scratch;
// The path that the call must use in place of the command's. `place` has room for it.
const char *place_of(int folder, const char *path, enum Use use, char *place);
int is_in_the_layer(const char *path);
char *without_the_layer(char *path);
