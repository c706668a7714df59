/*
 * The lines of a topology file. An ibsim net file is ibnetdiscover's format with most left out:
 *
 *     caguid=0x2c90300001230                                            attributes, for the next
 *     Ca  2 "H-0002c90300001230"  # "stage1 mlx4_0"                     node, which is followed by
 *     [1](2c90300001231) "S-..."[7]  # lid 4 lmc 0 "sw" lid 1 4xQDR     a line for each cable
 *
 * Descriptions, LIDs and speeds are in the comments, where anything else is passed over.
 */
#include "base/scan.h"
#include "base/text.h"
#include "subnet/topology/draft.h"
#include "wire/rate.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
	LMC_MAX = 7,
	PERMISSIVE_LID = 0xffff,
	EXCERPT_SIZE = 48,
};

struct attributes {
	uint64_t guid, port_guid, system_guid, vendor_id, device_id;
};

struct reader {
	struct draft *draft;
	uint32_t line;
	uint32_t banner_line; /* the last one that was passed over before the first node */
	uint32_t adapters, switches, ports;
	struct attributes next;
};

#define reject(reader, ...) draft_fail((reader)->draft, (reader)->line, __VA_ARGS__)

static int expected(const struct reader *reader, struct scanner line, const char *what)
{
	char excerpt[EXCERPT_SIZE];

	if (scan_end(&line))
		return reject(reader, "expected %s, but the line ends", what);
	const bool whole = scanner_copy(line, excerpt, sizeof(excerpt));

	return reject(reader, "expected %s, but found '%s%s'", what, excerpt, whole ? "" : "...");
}

/* Doubles an array whenever its count reaches a power of two. NULL leaves it as it was. */
static void *with_room(void *array, uint32_t count, size_t size)
{
	return count & (count - 1) ? array : reallocarray(array, MAX(2 * (size_t)count, 1), size);
}

static int read_id(const struct reader *reader, struct scanner *line, char id[NAME_SIZE + 1])
{
	struct scanner inside;

	if (!scan_quoted(line, false, &inside))
		return expected(reader, *line, "a node's name in double quotes");
	if (!scanner_copy(inside, id, NAME_SIZE + 1))
		return reject(reader, "a node's name may have at most %d characters", NAME_SIZE);
	return id[0] ? 0 : reject(reader, "a node's name may not be empty");
}

/* "lid 4 lmc 0", if it is there. A port that no subnet manager has reached shows 0 or 65535. */
static int read_lid(const struct reader *reader, struct scanner *line, uint16_t *lid, uint8_t *lmc)
{
	struct scanner rest = *line;
	uint64_t number;

	if (!scan_word(&rest, "lid") || !scan_decimal(&rest, &number))
		return 0;
	if (number > UNICAST_LID_MAX && number != PERMISSIVE_LID)
		return reject(reader, "LID %" PRIu64 " is above the highest unicast LID, %d",
		              number, UNICAST_LID_MAX);
	*lid = number == PERMISSIVE_LID ? 0 : (uint16_t)number;
	if (scan_word(&rest, "lmc") && scan_decimal(&rest, &number)) {
		if (number > LMC_MAX)
			return reject(reader, "LMC %" PRIu64 " is above %d", number, LMC_MAX);
		*lmc = (uint8_t)number;
	}
	*line = rest;
	return 0;
}

/* Moves to "enhanced port 0" or the like and past it, and returns where that began. */
static const char *skip_to_port_zero(struct scanner *comment)
{
	struct scanner token;

	do {
		struct scanner rest = *comment;
		const char *start = comment->at;

		if (!scan_word(&rest, "base"))
			scan_word(&rest, "enhanced");
		if (scan_word(&rest, "port") && scan_word(&rest, "0")) {
			*comment = rest;
			return start;
		}
	} while (scan_token(comment, &token));
	return comment->end;
}

static int read_node_comment(const struct reader *reader, struct scanner comment,
                             struct topology_node *node)
{
	struct scanner description = comment;
	const bool quoted = scan_quoted(&comment, true, &description);
	const char *details = skip_to_port_zero(&comment);

	/* Early versions of ibnetdiscover left the quotes out. In a net file it is a remark. */
	if (!quoted)
		description.end = guid_in_id(node->id) ? details : description.at;
	if (!scan_end(&description))
		scanner_copy(description, node->description, sizeof(node->description));
	if (node->type != NODE_SWITCH)
		return 0;
	node->base_port_zero = scan_word(&(struct scanner){ details, comment.end }, "base");
	return read_lid(reader, &comment, &node->ports[0].lid, &node->ports[0].lmc);
}

static int count_node(struct reader *reader, enum node_type type, uint64_t ports)
{
	if (ports < 1 || ports > NODE_PORTS_MAX)
		return reject(reader, "a node has 1 to %d ports, not %" PRIu64, NODE_PORTS_MAX,
		              ports);
	if (type == NODE_ADAPTER && ++reader->adapters > TOPOLOGY_ADAPTERS_MAX)
		return reject(reader, "too many adapters: the limit is %d", TOPOLOGY_ADAPTERS_MAX);
	if (type == NODE_SWITCH && ++reader->switches > TOPOLOGY_SWITCHES_MAX)
		return reject(reader, "too many switches: the limit is %d", TOPOLOGY_SWITCHES_MAX);
	reader->ports += (uint32_t)ports;
	if (reader->ports > TOPOLOGY_PORTS_MAX)
		return reject(reader, "too many ports in all: the limit is %d", TOPOLOGY_PORTS_MAX);
	return 0;
}

static struct topology_node *add_node(struct reader *reader, enum node_type type,
                                      uint8_t port_count)
{
	struct topology *topology = reader->draft->topology;
	struct topology_node *nodes =
		with_room(topology->nodes, topology->node_count, sizeof(*nodes));

	if (!nodes)
		return NULL;
	topology->nodes = nodes;
	struct topology_port *ports = calloc(port_count + 1U, sizeof(*ports));

	if (!ports)
		return NULL;
	for (unsigned i = 0; i <= port_count; i++)
		ports[i].peer_node = NO_INDEX;
	ports[0].line = reader->line;
	ports[0].guid = type == NODE_SWITCH ? reader->next.port_guid : 0;
	nodes[topology->node_count] = (struct topology_node){
		.type = type,
		.guid = reader->next.guid,
		.system_guid = reader->next.system_guid,
		.vendor_id = (uint32_t)reader->next.vendor_id,
		.device_id = (uint32_t)reader->next.device_id,
		.line = reader->line,
		.port_count = port_count,
		.ports = ports,
	};
	reader->next = (struct attributes){ 0 };
	return &nodes[topology->node_count++];
}

static int read_node(struct reader *reader, struct scanner line, enum node_type type)
{
	uint64_t ports;

	if (!scan_decimal(&line, &ports))
		return expected(reader, line, "the node's number of ports");
	int result = count_node(reader, type, ports);

	if (result < 0)
		return result;
	struct topology_node *node = add_node(reader, type, (uint8_t)ports);

	if (!node)
		return -ENOMEM;
	result = read_id(reader, &line, node->id);
	if (result < 0)
		return result;
	text_copy(node->description, sizeof(node->description), node->id);
	if (scan_char(&line, '#'))
		return read_node_comment(reader, line, node);
	return scan_end(&line) ? 0 : expected(reader, line, "a comment or the end of the line");
}

/* "[7]", then perhaps the number on a chassis, "[ext 3]", and the port's GUID in parentheses. */
static int read_port(const struct reader *reader, struct scanner *line, uint8_t *port,
                     uint64_t *guid)
{
	const struct scanner start = *line;
	uint64_t number;

	if (!scan_char(line, '[') || !scan_decimal(line, &number) || !scan_char(line, ']'))
		return expected(reader, start, "a port number in brackets");
	if (number < 1 || number > NODE_PORTS_MAX)
		return reject(reader, "a cable goes to a port from 1 to %d, not %" PRIu64,
		              NODE_PORTS_MAX, number);
	*port = (uint8_t)number;
	if (scan_char(line, '[') &&
	    !(scan_word(line, "ext") && scan_decimal(line, &number) && scan_char(line, ']')))
		return expected(reader, start, "[ext NUMBER] after the port");
	if (scan_char(line, '(') && !(scan_hexadecimal(line, guid) && scan_char(line, ')')))
		return expected(reader, start,
		                "a GUID of up to 16 hexadecimal digits after the port");
	return 0;
}

/* ibsim's "w=4" for the lanes and "s=2" for the speed. */
static int read_link_options(const struct reader *reader, struct scanner *line,
                             struct topology_port *port)
{
	while (!scan_end(line) && *line->at != '#') {
		const struct scanner start = *line;
		const bool is_width = scan_word(line, "w");
		uint64_t number;

		if (!(is_width || scan_word(line, "s")) || !scan_char(line, '=') ||
		    !scan_decimal(line, &number))
			return expected(reader, start, "w=WIDTH, s=SPEED or a comment");
		if (is_width && (number > UINT8_MAX || !width_to_code((unsigned)number)))
			return reject(reader, "a link has 1, 2, 4, 8 or 12 lanes, not %" PRIu64,
			              number);
		if (!is_width && number != SPEED_SDR && number != SPEED_DDR && number != SPEED_QDR)
			return reject(reader, "s= takes 1 (SDR), 2 (DDR) or 4 (QDR), not %" PRIu64,
			              number);
		if (is_width)
			port->width = (uint8_t)number;
		else
			port->speed = (uint16_t)number;
	}
	return 0;
}

/* "4xQDR". The tool prints other things for a speed that is newer than itself. */
static void read_link_rate(struct scanner token, struct topology_port *port)
{
	char speed[8];
	uint64_t lanes;

	if (!scan_decimal(&token, &lanes) || !(scan_char(&token, 'x') || scan_char(&token, 'X')) ||
	    lanes > UINT8_MAX || !width_to_code((unsigned)lanes))
		return;
	scanner_copy(token, speed, sizeof(speed));
	port->width = (uint8_t)lanes;
	port->speed = (uint16_t)speed_from_name(speed);
}

/* An adapter's line gives its own LID first; then come the peer's description and LID. */
static int read_cable_comment(const struct reader *reader, struct scanner comment,
                              struct topology_node *node, struct draft_cable *cable)
{
	struct topology_port *port = &node->ports[cable->port];
	struct scanner token;
	uint8_t peer_lmc;
	int result = 0;

	if (node->type != NODE_SWITCH)
		result = read_lid(reader, &comment, &port->lid, &port->lmc);
	if (result == 0 && scan_quoted(&comment, true, &token))
		result = read_lid(reader, &comment, &cable->peer_lid, &peer_lmc);
	while (scan_token(&comment, &token))
		read_link_rate(token, port);
	return result;
}

static int add_cable(struct draft *draft, const struct draft_cable *cable)
{
	struct draft_cable *cables = with_room(draft->cables, draft->cable_count, sizeof(*cables));

	if (!cables)
		return -ENOMEM;
	cables[draft->cable_count++] = *cable;
	draft->cables = cables;
	return 0;
}

static int read_own_port(const struct reader *reader, struct scanner *line,
                         struct topology_node *node, uint8_t *number)
{
	uint64_t guid = 0;
	const int result = read_port(reader, line, number, &guid);

	if (result < 0)
		return result;
	if (*number > node->port_count)
		return reject(reader, "there is no port %u: \"%s\" has %u (line %u)", *number,
		              node->id, node->port_count, node->line);
	struct topology_port *port = &node->ports[*number];

	if (port->line)
		return reject(reader, "port %u of \"%s\" is already listed on line %u", *number,
		              node->id, port->line);
	port->line = reader->line;
	port->guid = guid;
	return 0;
}

static int read_cable(const struct reader *reader, struct scanner line)
{
	const struct topology *topology = reader->draft->topology;
	struct draft_cable cable = { .node = topology->node_count - 1 };
	struct topology_node *node = &topology->nodes[cable.node];
	int result = read_own_port(reader, &line, node, &cable.port);

	result = result ?: read_id(reader, &line, cable.peer_id);
	result = result ?: read_port(reader, &line, &cable.peer_port, &cable.peer_guid);
	result = result ?: read_link_options(reader, &line, &node->ports[cable.port]);
	if (result == 0 && scan_char(&line, '#'))
		result = read_cable_comment(reader, line, node, &cable);
	return result < 0 ? result : add_cable(reader->draft, &cable);
}

static bool scan_any(struct scanner *line, const char *const *words)
{
	while (*words && !scan_word(line, *words))
		words++;
	return *words != NULL;
}

#define scan_one_of(line, ...) scan_any(line, (const char *const[]){ __VA_ARGS__, NULL })

static uint64_t *scan_attribute_name(struct scanner *line, struct attributes *next, uint64_t *max)
{
	*max = UINT64_MAX;
	if (scan_one_of(line, "caguid", "switchguid", "rtguid", "routerguid", "hcaguid", "hcaguids",
	                "switchguids"))
		return &next->guid;
	if (scan_word(line, "sysimgguid"))
		return &next->system_guid;
	*max = 0xffffff;
	if (scan_word(line, "vendid"))
		return &next->vendor_id;
	*max = 0xffff;
	return scan_word(line, "devid") ? &next->device_id : NULL;
}

static int read_attribute(struct reader *reader, struct scanner line, uint64_t *value, uint64_t max)
{
	const struct scanner start = line;

	if (!scan_hexadecimal(&line, value) ||
	    (scan_char(&line, '(') &&
	     !(scan_hexadecimal(&line, &reader->next.port_guid) && scan_char(&line, ')'))) ||
	    !(scan_end(&line) || scan_char(&line, '#')))
		return expected(reader, start, "a number of up to 16 hexadecimal digits");
	if (*value > max)
		return reject(reader, "%#" PRIx64 " is above the limit of %#" PRIx64, *value, max);
	return 0;
}

/* The headings of `ibnetdiscover --grouping`, and the warnings that it mixes into its output. */
static bool is_aside(struct scanner line)
{
	return scan_end(&line) || scan_char(&line, '#') ||
	       scan_one_of(&line, "Chassis", "Non-Chassis", "Hostname", "ibwarn") ||
	       memmem(line.at, (size_t)(line.end - line.at), ".c:", 3);
}

static bool scan_node_type(struct scanner *line, enum node_type *type)
{
	*type = scan_word(line, "Switch")           ? NODE_SWITCH
	        : scan_one_of(line, "Rt", "Router") ? NODE_ROUTER
	                                            : NODE_ADAPTER;
	return *type != NODE_ADAPTER || scan_one_of(line, "Ca", "Hca");
}

static bool has_quote(struct scanner line)
{
	return memchr(line.at, '"', (size_t)(line.end - line.at));
}

/* A title or a shell prompt may come before the first node. */
static int read_banner(struct reader *reader, struct scanner line)
{
	uint64_t port;

	if (!has_quote(line) || !scan_char(&line, '[') || !scan_decimal(&line, &port) ||
	    !scan_char(&line, ']')) {
		reader->banner_line = reader->line;
		return 0;
	}
	if (!reader->banner_line)
		return reject(reader, "a port is listed before any Switch or Ca line");
	return draft_fail(reader->draft, reader->banner_line,
	                  "expected a node such as Switch 8 \"name\" or Ca 2 \"name\", "
	                  "since line %u lists a port",
	                  reader->line);
}

static int read_line(struct reader *reader, struct scanner line)
{
	const bool begun = reader->draft->topology->node_count > 0;
	struct scanner rest = line;
	enum node_type type;
	uint64_t max;

	if (begun && scan_char(&rest, '['))
		return read_cable(reader, line);
	if (scan_node_type(&rest, &type) && (begun || has_quote(line)))
		return read_node(reader, rest, type);
	rest = line;
	uint64_t *attribute = scan_attribute_name(&rest, &reader->next, &max);

	if (attribute && scan_char(&rest, '='))
		return read_attribute(reader, rest, attribute, max);
	if (is_aside(line))
		return 0;
	rest = line;
	if (scan_word(&rest, "include"))
		return reject(reader,
		              "ibsim's 'include' is not supported: join the files into one");
	if (begun && scan_word(&rest, "do"))
		return reject(reader,
		              "ibsim's 'do' is not supported: use 'softband fault' instead");
	if (!begun)
		return read_banner(reader, line);
	return expected(reader, line, "a Switch or Ca line, or a [port]");
}

static int check_ending(const struct reader *reader)
{
	if (!reader->draft->topology->node_count)
		return draft_fail(reader->draft, 1,
		                  "no Switch or Ca line: this is neither the plain output of "
		                  "ibnetdiscover nor an ibsim net file");
	if (!reader->adapters)
		return reject(reader, "the file ends without any adapter (a Ca or Hca line)");
	return 0;
}

int draft_read(struct draft *draft, const char *text, size_t length)
{
	struct reader reader = { .draft = draft };
	struct scanner rest = { text, text + length }, line;

	for (int more; (more = scan_line(&rest, &line));) {
		reader.line++;
		const int result =
			more < 0 ? reject(&reader, "this is not plain text: it holds a zero byte")
				 : read_line(&reader, line);

		if (result < 0)
			return result;
	}
	return check_ending(&reader);
}
