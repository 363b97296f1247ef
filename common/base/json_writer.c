#include "common/base/json_writer.h"

#include <math.h>

#include "common/base/text.h"

static void break_line(bf_json *json)
{
    if (!json->compact)
        bf_buffer_printf(json->out, "\n%*s", 2 * json->depth, "");
}

static void begin_item(bf_json *json, const char *key)
{
    if (json->has_items)
        bf_buffer_append(json->out, ",", 1);
    if (json->depth > 0)
        break_line(json);
    if (key) {
        bf_text_json(json->out, key);
        bf_buffer_append(json->out, ": ", json->compact ? 1 : 2);
    }
    json->has_items = true;
}

void bf_json_open(bf_json *json, const char *key, char bracket)
{
    begin_item(json, key);
    bf_buffer_append(json->out, &bracket, 1);
    json->depth++;
    json->has_items = false;
}

void bf_json_close(bf_json *json, char bracket)
{
    json->depth--;
    if (json->has_items)
        break_line(json);
    bf_buffer_append(json->out, &bracket, 1);
    json->has_items = true;
    if (json->depth == 0)
        break_line(json);
}

void bf_json_text(bf_json *json, const char *key, const char *text)
{
    begin_item(json, key);
    if (text)
        bf_text_json(json->out, text);
    else
        bf_buffer_printf(json->out, "null");
}

void bf_json_number(bf_json *json, const char *key, double value)
{
    begin_item(json, key);
    bf_buffer_printf(json->out, "%s", isfinite(value) ? bf_text_number(value).text : "null");
}

void bf_json_bool(bf_json *json, const char *key, bool value)
{
    begin_item(json, key);
    bf_buffer_printf(json->out, "%s", value ? "true" : "false");
}
