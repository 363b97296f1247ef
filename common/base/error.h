/* Errors, and the conventions of every header in the project.
 *
 * A call that can fail returns bf_status and explains itself in `err`. Bad input is an error; a
 * broken precondition is an assert. Pointers are borrowed unless stated otherwise, and every
 * destructor accepts NULL. */
#ifndef BF_ERROR_H
#define BF_ERROR_H

/* The first four are also the programs' exit codes. */
typedef enum {
    BF_OK = 0,
    BF_FAILED = 1,     /* went wrong while running: memory, disk, network */
    BF_BAD_INPUT = 2,  /* the user's command or files */
    BF_INFEASIBLE = 3, /* no plan meets the budgets */
    BF_STOPPED = 4,    /* interrupted, cancelled or out of time */
} bf_status;

typedef struct {
    char message[4096];
} bf_error;

#define BF_PRINTF(text, first) __attribute__((format(printf, text, first)))

/* Both accept a NULL `err`. bf_error_prefix puts "<text>: " before the message. */
void bf_error_format(bf_error *err, const char *format, ...) BF_PRINTF(2, 3);
void bf_error_prefix(bf_error *err, const char *format, ...) BF_PRINTF(2, 3);

/* Sets the message and yields `status`. A macro, so that analysers see the value. */
#define BF_FAIL(err, status, ...) (bf_error_format(err, __VA_ARGS__), (status))
#define BF_NO_MEMORY(err) BF_FAIL(err, BF_FAILED, "out of memory")

/* Returns from the calling function on failure. */
#define BF_TRY(call)                                                                               \
    do {                                                                                           \
        bf_status tried_ = (call);                                                                 \
        if (tried_ != BF_OK)                                                                       \
            return tried_;                                                                         \
    } while (0)

#endif
