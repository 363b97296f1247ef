/* Quantizers as `inspect` lists them: what each is offered, and by which rule. */
#ifndef BF_SITE_LIST_H
#define BF_SITE_LIST_H

#include "common/base/json_writer.h"
#include "common/quant/net.h"

/* Adds "rule" and "output_rule" to a layer's open object, where rules won its two sites. */
void bf_sites_layer_rules(bf_json *json, const bf_net *net, int layer);

/* Adds "quantizers" and "links" to an open object. */
void bf_sites_json(bf_json *json, const bf_net *net);

void bf_sites_table(const bf_net *net, bool colour, bf_buffer *out);

#endif
