/* Users' text, such as names from a model, appended so that it stays text where it is going. */
#ifndef BF_TEXT_H
#define BF_TEXT_H

#include "common/base/buffer.h"

/* Valid UTF-8 is kept, and any other byte becomes \xNN. */
void bf_text_utf8(bf_buffer *out, const char *text);

/* The same, also for line breaks, terminal controls and the marks that reorder text. */
void bf_text_printable(bf_buffer *out, const char *text);

/* One printable word for a shell, quoted where it needs to be. */
void bf_text_shell(bf_buffer *out, const char *text);

/* One printable CSV field, which a spreadsheet will not take for a formula. */
void bf_text_csv(bf_buffer *out, const char *text);

/* The characters in valid UTF-8. */
size_t bf_text_length(const char *text);

#endif
