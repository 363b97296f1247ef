#include "common/cli/program.h"
#include "coordinator/cli/commands.h"

int main(int argc, char **argv)
{
    return bf_program_main(&bf_coordinator_program, argc, argv);
}
