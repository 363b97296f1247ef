#include "common/cli/values.h"
#include "common/wire/keys.h"
#include "coordinator/cli/commands.h"

typedef struct {
    const char *path;
} keygen_args;

static bf_status run_keygen(const void *given, const bf_call *call, bf_error *err)
{
    const keygen_args *args = given;
    BF_TRY(bf_keys_generate(args->path, err));
    bf_log_say(call->log, BF_LOG_NOTE, "wrote %s; copy it to each worker, and keep it private",
               args->path);
    return BF_OK;
}

static const bf_option options[] = {
    {"output", "FILE", bf_parse_text, offsetof(keygen_args, path), .letter = 'o', .required = true,
     .help = "the file to create, which only you can read"},
    {0},
};

static const bf_option_group groups[] = {{NULL, options, 0}, {0}};

const bf_command bf_keygen_command = {
    .name = "keygen",
    .summary = "make the secret that a search shares with its remote workers",
    .description = "Writes a random secret for --secret-file. Whoever holds it can read the model "
                   "and the samples of a search, and can act as a worker or as the coordinator.",
    .example = "bitfront keygen -o cluster.key",
    .groups = groups,
    .size = sizeof(keygen_args),
    .run = run_keygen,
};
