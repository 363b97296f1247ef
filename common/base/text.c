#include "common/base/text.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The length of the character at `text`, or 0 where the bytes are not UTF-8. */
static size_t decode(const char *text, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const uint8_t *bytes = (const uint8_t *)text;
    *code = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4)
        return 0;
    size_t length = bytes[0] < 0xe0 ? 2 : bytes[0] < 0xf0 ? 3 : 4;
    *code &= 0x7fU >> length;
    for (size_t i = 1; i < length; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *code = *code << 6 | (bytes[i] & 0x3f);
    }
    bool surrogate = *code >= 0xd800 && *code <= 0xdfff;
    return *code < least[length] || *code > 0x10ffff || surrogate ? 0 : length;
}

static bool is_control(uint32_t code)
{
    return code < 0x20 || (code >= 0x7f && code < 0xa0) || code == 0x200e || code == 0x200f ||
           (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
}

static size_t printable_length(const char *text)
{
    uint32_t code;
    size_t length = decode(text, &code);
    return is_control(code) ? 0 : length;
}

/* Appends printable text, with `mark` before each of the characters in `marked`. */
static void escape(bf_buffer *out, const char *text, const char *marked, const char *mark)
{
    while (*text) {
        size_t length = printable_length(text);
        if (length == 0) {
            bf_buffer_printf(out, "\\x%02x", (uint8_t)*text++);
            continue;
        }
        if (strchr(marked, *text))
            bf_buffer_append(out, mark, strlen(mark));
        bf_buffer_append(out, text, length);
        text += length;
    }
}

void bf_text_printable(bf_buffer *out, const char *text)
{
    escape(out, text, "", "");
}

static bool is_printable(const char *text)
{
    for (size_t length; *text; text += length)
        if ((length = printable_length(text)) == 0)
            return false;
    return true;
}

void bf_text_shell(bf_buffer *out, const char *text)
{
    static const char plain[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+./,:%@";
    if (*text && text[strspn(text, plain)] == 0) {
        bf_buffer_printf(out, "%s", text);
    } else if (is_printable(text)) {
        bf_buffer_printf(out, "'");
        escape(out, text, "'", "'\\'");
        bf_buffer_printf(out, "'");
    } else {
        bf_buffer_printf(out, "$'");
        escape(out, text, "'\\", "\\");
        bf_buffer_printf(out, "'");
    }
}

void bf_text_csv(bf_buffer *out, const char *text)
{
    char first = text[strspn(text, " ")];
    bool formula = first && strchr("=+-@", first);
    const char *quote = strpbrk(text, "\",;") ? "\"" : "";
    bf_buffer_printf(out, "%s%s", quote, formula ? "'" : "");
    escape(out, text, "\"", "\"");
    bf_buffer_printf(out, "%s", quote);
}

void bf_text_json(bf_buffer *out, const char *text)
{
    bf_buffer_append(out, "\"", 1);
    while (*text) {
        uint32_t code;
        size_t length = decode(text, &code);
        if (length == 0)
            bf_buffer_printf(out, "\\\\x%02x", (uint8_t)*text++);
        else if (is_control(code) || code == '<')
            bf_buffer_printf(out, "\\u%04x", (unsigned)code);
        else if (code == '"' || code == '\\')
            bf_buffer_printf(out, "\\%c", *text);
        else
            bf_buffer_append(out, text, length);
        text += length;
    }
    bf_buffer_append(out, "\"", 1);
}

bool bf_text_names(const char *written, const char *name)
{
    while (*name) {
        uint32_t code;
        char escaped[sizeof "\\xff"];
        size_t length = decode(name, &code), size = length ? length : sizeof escaped - 1;
        if (!length)
            snprintf(escaped, sizeof escaped, "\\x%02x", (uint8_t)*name);
        if (strncmp(written, length ? name : escaped, size) != 0)
            return false;
        written += size;
        name += length ? length : 1;
    }
    return !*written;
}

size_t bf_text_length(const char *text)
{
    size_t length = 0;
    for (; *text; text++)
        length += ((uint8_t)*text & 0xc0) != 0x80;
    return length;
}

bf_number_text bf_text_number(double value)
{
    bf_number_text number;
    if (fabs(value) < 1e19 && value == rint(value)) {
        snprintf(number.text, sizeof number.text, "%.0f", value);
        return number;
    }
    /* %g drops closing zeros, so a number of fewer digits comes out as it is. */
    for (int digits = DBL_DIG; digits <= DBL_DECIMAL_DIG; digits++) {
        snprintf(number.text, sizeof number.text, "%.*g", digits, value);
        if (strtod(number.text, NULL) == value)
            break;
    }
    return number;
}
