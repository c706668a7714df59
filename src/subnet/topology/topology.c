#include "subnet/topology/topology.h"

#include "base/scan.h"
#include "base/text_file.h"
#include "subnet/topology/draft.h"
#include "subnet/topology/naming.h"

#include <stdlib.h>
#include <string.h>

static const char DEFAULT_TOPOLOGY[] = "Ca 1 \"n1\" # \"n1 " DEFAULT_DEVICE "\"\n"
				       "Ca 1 \"n2\" # \"n2 " DEFAULT_DEVICE "\"\n"
				       "Ca 1 \"n3\" # \"n3 " DEFAULT_DEVICE "\"\n"
				       "Ca 1 \"n4\" # \"n4 " DEFAULT_DEVICE "\"\n"
				       "Switch 8 \"sw1\"\n"
				       "[1] \"n1\"[1]\n"
				       "[2] \"n2\"[1]\n"
				       "[3] \"n3\"[1]\n"
				       "[4] \"n4\"[1]\n";

uint64_t guid_in_id(const char *id)
{
	struct scanner text = { id, id + strlen(id) };
	uint64_t guid;

	if (strlen(id) != strlen("H-0123456789abcdef") || !strchr("HSRhsr", *text.at++))
		return 0;
	return scan_char(&text, '-') && scan_hexadecimal(&text, &guid) && scan_end(&text) ? guid
	                                                                                  : 0;
}

int topology_parse(const char *text, size_t length, const char *filename, struct topology *topology,
                   struct error *err)
{
	struct draft draft = { .topology = topology, .filename = filename, .err = err };

	*topology = (struct topology){ 0 };
	int result = draft_read(&draft, text, length);

	draft_imply_devices(&draft);
	result = result ?: draft_identify(&draft);
	result = result ?: naming_assign(topology);
	if (result < 0)
		topology_free(topology);
	return result == -ENOMEM ? fail(err, ENOMEM, "%s: out of memory", filename) : result;
}

int topology_load(const char *filename, struct topology *topology, struct error *err)
{
	struct text_file text;
	int result = text_file_read(filename, &text, err);

	if (result < 0)
		return result;
	result = topology_parse(text.bytes, text.length, filename, topology, err);
	free(text.bytes);
	return result;
}

int topology_default(struct topology *topology)
{
	return topology_parse(DEFAULT_TOPOLOGY, strlen(DEFAULT_TOPOLOGY), "default", topology,
	                      NULL);
}

void topology_free(struct topology *topology)
{
	for (uint32_t i = 0; i < topology->node_count; i++)
		free(topology->nodes[i].ports);
	free(topology->nodes);
	*topology = (struct topology){ 0 };
}
