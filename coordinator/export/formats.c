#include "coordinator/export/formats.h"

#include "common/base/util.h"

const bf_export_format *bf_export_format_at(size_t index)
{
    static const bf_export_format formats[] = {
        {"qdq", bf_export_qdq},
        {"qonnx", bf_export_qonnx},
        {"aimet", bf_export_aimet},
        {"rules", bf_export_rules},
    };
    return index < BF_COUNT(formats) ? &formats[index] : NULL;
}
