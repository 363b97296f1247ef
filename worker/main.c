#include "common/cli/program.h"
#include "worker/command.h"

int main(int argc, char **argv)
{
    return bf_program_main(&bf_worker_program, argc, argv);
}
