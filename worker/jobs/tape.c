#include "worker/jobs/tape.h"

#include "common/base/file.h"

static const size_t most_bytes = (size_t)1 << 30;

void bf_tape_clear(bf_tape *tape)
{
    if (tape->file)
        fclose(tape->file);
    *tape = (bf_tape){0};
}

static void give_up(bf_tape *tape)
{
    bf_hash key = tape->key;
    bf_tape_clear(tape);
    *tape = (bf_tape){.key = key, .too_long = true};
}

bool bf_tape_start(bf_tape *tape, const bf_hash *key, const char *folder)
{
    bool same = bf_hash_equal(key, &tape->key);
    if (same && tape->complete)
        rewind(tape->file);
    if (same && (tape->complete || tape->too_long))
        return tape->complete;
    bf_tape_clear(tape);
    tape->key = *key;
    if (bf_file_temporary(folder, &tape->file, NULL) != BF_OK)
        tape->file = NULL;
    return false;
}

void bf_tape_write(bf_tape *tape, const float *values, size_t count)
{
    if (!tape->file)
        return;
    tape->bytes += count * sizeof *values;
    if (tape->bytes > most_bytes || fwrite(values, sizeof *values, count, tape->file) != count)
        give_up(tape);
}

void bf_tape_finish(bf_tape *tape)
{
    if (tape->file && !tape->complete && fflush(tape->file) != 0)
        give_up(tape);
    tape->complete = tape->file != NULL;
}

bf_status bf_tape_read(bf_tape *tape, float *values, size_t count, bf_error *err)
{
    if (fread(values, sizeof *values, count, tape->file) == count)
        return BF_OK;
    bf_tape_clear(tape);
    return BF_FAIL(err, BF_FAILED, "cannot read back the float model's outputs from disk");
}
