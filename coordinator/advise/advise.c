#include "coordinator/advise/advise.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

const char *const bf_category_names[BF_CATEGORY_COUNT] = {"compatibility", "performance",
                                                          "optimization"};

bf_status bf_advise(const bf_evidence *evidence, bf_category category, bf_findings *findings,
                    bf_error *err)
{
    if (category == BF_COMPATIBILITY)
        return bf_compatibility_produce(evidence, findings, err);
    if (!evidence->net)
        return bf_advice_add(findings, category, BF_ERROR, err, "Not available: %s.",
                             evidence->obstacle);
    if (category == BF_PERFORMANCE) {
        BF_TRY(bf_performance_analyze(evidence, findings, err));
        return bf_performance_produce(evidence, findings, err);
    }
    if (!evidence->run)
        return bf_advice_add(findings, category, BF_ERROR, err,
                             "Not available: no plan is legal on %s until every operator is "
                             "compatible.",
                             evidence->profile->name);
    BF_TRY(bf_optimization_analyze(evidence, findings, err));
    return bf_optimization_produce(evidence, findings, err);
}

bf_status bf_advice_add(bf_findings *findings, bf_category category, bf_severity severity,
                        bf_error *err, const char *format, ...)
{
    char *text;
    va_list args;
    va_start(args, format);
    int length = vasprintf(&text, format, args);
    va_end(args);
    if (length < 0)
        return BF_NO_MEMORY(err);
    bf_advice advice = {category, severity,
                        bf_arena_copy(findings->arena, text, (size_t)length + 1)};
    free(text);
    if (!advice.message)
        return BF_NO_MEMORY(err);
    BF_APPEND(findings->arena, findings->advice, findings->advice_count, advice, err);
    return BF_OK;
}

bf_status bf_advice_take(bf_findings *findings, bf_category category, bf_severity severity,
                         bf_buffer *message, bf_error *err)
{
    bf_status status = bf_buffer_check(message, err);
    if (status == BF_OK)
        status = bf_advice_add(findings, category, severity, err, "%s", bf_buffer_text(message));
    bf_buffer_clear(message);
    return status;
}
