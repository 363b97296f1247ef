#include "common/base/error.h"

#include <stdarg.h>
#include <stdio.h>

void bf_error_format(bf_error *err, const char *format, ...)
{
    if (!err)
        return;
    bf_error fresh; /* the arguments may quote the old message */
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    *err = fresh;
}

void bf_error_prefix(bf_error *err, const char *format, ...)
{
    if (!err)
        return;
    bf_error prefix;
    va_list args;
    va_start(args, format);
    vsnprintf(prefix.message, sizeof prefix.message, format, args);
    va_end(args);
    bf_error_format(err, "%s: %s", prefix.message, err->message);
}
