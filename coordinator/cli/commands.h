/* The commands of bitfront. Each is a file here, a line below and a row in commands.c. */
#ifndef BF_COMMANDS_H
#define BF_COMMANDS_H

#include "common/cli/options.h"

extern const bf_program bf_coordinator_program;

#endif
