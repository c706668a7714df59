/*
 * The plain output of ibnetdiscover. An ibsim net file is the same with most left out:
 *
 *     caguid=0x2c90300001230                                            attributes, for the next
 *     Ca  2 "H-0002c90300001230"  # "stage1 mlx4_0"                     node, which is followed by
 *     [1](2c90300001231) "S-..."[7]  # lid 4 lmc 0 "sw" lid 1 4xQDR     a line for each cable
 *
 * Descriptions, LIDs and speeds are in the comments, where anything else is passed over.
 */
#include "base/text.h"
#include "subnet/topology/read/reader.h"

#include <inttypes.h>
#include <stdlib.h>

struct attributes {
	uint64_t guid, port_guid, system_guid, vendor_id, device_id;
};

struct net_file {
	struct reader *reader;
	uint32_t banner_line; /* the last one that was passed over before the first node */
	struct attributes next;
	struct draft_cable *cables;
	uint32_t cable_count;
};

static int read_id(const struct reader *reader, struct scanner *line, char id[NAME_SIZE + 1])
{
	struct scanner inside;

	if (!scan_quoted(line, false, &inside))
		return reader_expected(reader, *line, "a node's name in double quotes");
	if (!scanner_copy(inside, id, NAME_SIZE + 1))
		return reject(reader, "a node's name may have at most %d characters", NAME_SIZE);
	return id[0] ? 0 : reject(reader, "a node's name may not be empty");
}

/* "lid 4 lmc 0", if it is there. */
static int read_lid(const struct reader *reader, struct scanner *line, uint16_t *lid, uint8_t *lmc)
{
	struct scanner rest = *line;
	uint64_t number;

	if (!scan_word(&rest, "lid") || !scan_decimal(&rest, &number))
		return 0;
	if (reader_take_lid(reader, number, lid) < 0)
		return -EINVAL;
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
	if (quoted || !scan_end(&description))
		scanner_copy(description, node->description, sizeof(node->description));
	if (node->type != NODE_SWITCH)
		return 0;
	node->base_port_zero = scan_word(&(struct scanner){ details, comment.end }, "base");
	return read_lid(reader, &comment, &node->ports[0].lid, &node->ports[0].lmc);
}

static void take_attributes(struct topology_node *node, struct attributes *given)
{
	node->guid = given->guid;
	node->system_guid = given->system_guid;
	node->vendor_id = (uint32_t)given->vendor_id;
	node->device_id = (uint32_t)given->device_id;
	node->ports[0].guid = node->type == NODE_SWITCH ? given->port_guid : 0;
	*given = (struct attributes){ 0 };
}

static int read_node(struct net_file *file, struct scanner line, enum node_type type)
{
	const struct reader *reader = file->reader;
	struct topology_node *node;
	uint64_t ports;

	if (!scan_decimal(&line, &ports))
		return reader_expected(reader, line, "the node's number of ports");
	int result = draft_add_node(reader->draft, reader->line, type, ports, &node);

	if (result < 0)
		return result;
	take_attributes(node, &file->next);
	result = read_id(reader, &line, node->id);
	if (result < 0)
		return result;
	text_copy(node->description, sizeof(node->description), node->id);
	if (scan_char(&line, '#'))
		return read_node_comment(reader, line, node);
	return scan_end(&line) ? 0
	                       : reader_expected(reader, line, "a comment or the end of the line");
}

/* "[7]", then perhaps the number on a chassis, "[ext 3]", and the port's GUID in parentheses. */
static int read_port(const struct reader *reader, struct scanner *line, uint8_t *port,
                     uint64_t *guid)
{
	const struct scanner start = *line;
	uint64_t number;

	if (!scan_char(line, '[') || !scan_decimal(line, &number) || !scan_char(line, ']'))
		return reader_expected(reader, start, "a port number in brackets");
	if (reader_take_port(reader, number, port) < 0)
		return -EINVAL;
	if (scan_char(line, '[') &&
	    !(scan_word(line, "ext") && scan_decimal(line, &number) && scan_char(line, ']')))
		return reader_expected(reader, start, "[ext NUMBER] after the port");
	if (scan_char(line, '(') && !(scan_hexadecimal(line, guid) && scan_char(line, ')')))
		return reader_expected(reader, start,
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
			return reader_expected(reader, start, "w=WIDTH, s=SPEED or a comment");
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
static void read_link_rate(const struct reader *reader, struct scanner token,
                           struct topology_port *port)
{
	const uint8_t width = scan_width(&token);

	if (!width && !scan_unknown_width(&token))
		return;
	/* A net file's remark may have a width alone. */
	const bool names_speed = !scan_end(&token);
	const enum link_speed speed = scan_speed(&token);

	port->width = width ?: port->width;
	port->speed = speed ? (uint16_t)speed : port->speed;
	if (names_speed && !(width && speed))
		reader_assume_rate(reader, port->width, port->speed);
}

/* An adapter's line gives its own LID first; then come the peer's description and LID. */
static int read_cable_comment(const struct reader *reader, struct scanner comment,
                              struct topology_node *node, struct draft_cable *cable)
{
	struct topology_port *port = &node->ports[cable->here.port];
	struct scanner token;
	uint8_t peer_lmc;
	int result = 0;

	if (node->type != NODE_SWITCH)
		result = read_lid(reader, &comment, &port->lid, &port->lmc);
	if (result == 0 && scan_quoted(&comment, true, &token))
		result = read_lid(reader, &comment, &cable->peer_lid, &peer_lmc);
	while (scan_token(&comment, &token))
		read_link_rate(reader, token, port);
	return result;
}

static int add_cable(struct net_file *file, const struct draft_cable *cable)
{
	struct draft_cable *cables = with_room(file->cables, file->cable_count, sizeof(*cables));

	if (!cables)
		return -ENOMEM;
	cables[file->cable_count++] = *cable;
	file->cables = cables;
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

static int read_cable(struct net_file *file, struct scanner line)
{
	const struct reader *reader = file->reader;
	const struct topology *topology = reader->draft->topology;
	struct draft_cable cable = { .here.node = topology->node_count - 1 };
	struct topology_node *node = &topology->nodes[cable.here.node];
	int result = read_own_port(reader, &line, node, &cable.here.port);

	result = result ?: read_id(reader, &line, cable.peer_id);
	result = result ?: read_port(reader, &line, &cable.peer_port, &cable.peer_guid);
	result = result ?: read_link_options(reader, &line, &node->ports[cable.here.port]);
	if (result == 0 && scan_char(&line, '#'))
		result = read_cable_comment(reader, line, node, &cable);
	return result < 0 ? result : add_cable(file, &cable);
}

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

static int read_attribute(struct net_file *file, struct scanner line, uint64_t *value, uint64_t max)
{
	const struct reader *reader = file->reader;
	const struct scanner start = line;

	if (!scan_hexadecimal(&line, value) ||
	    (scan_char(&line, '(') &&
	     !(scan_hexadecimal(&line, &file->next.port_guid) && scan_char(&line, ')'))) ||
	    !(scan_end(&line) || scan_char(&line, '#')))
		return reader_expected(reader, start, "a number of up to 16 hexadecimal digits");
	if (*value > max)
		return reject(reader, "%#" PRIx64 " is above the limit of %#" PRIx64, *value, max);
	return 0;
}

static bool scan_node_type(struct scanner *line, enum node_type *type)
{
	*type = scan_word(line, "Switch")           ? NODE_SWITCH
	        : scan_one_of(line, "Rt", "Router") ? NODE_ROUTER
	                                            : NODE_ADAPTER;
	return *type != NODE_ADAPTER || scan_one_of(line, "Ca", "Hca");
}

/* A title or a shell prompt may come before the first node. */
static int read_banner(struct net_file *file, struct scanner line)
{
	const struct reader *reader = file->reader;
	uint64_t port;

	if (!scanner_has(line, "\"") || !scan_char(&line, '[') || !scan_decimal(&line, &port) ||
	    !scan_char(&line, ']')) {
		file->banner_line = reader->line;
		return 0;
	}
	if (!file->banner_line)
		return reject(reader, "a port is listed before any Switch or Ca line");
	return draft_fail(reader->draft, file->banner_line,
	                  "expected a node such as Switch 8 \"name\" or Ca 2 \"name\", "
	                  "since line %u lists a port",
	                  reader->line);
}

static int read_line(struct net_file *file, struct scanner line)
{
	const struct reader *reader = file->reader;
	const bool begun = reader->draft->topology->node_count > 0;
	struct scanner rest = line;
	enum node_type type;
	uint64_t max;

	if (begun && scan_char(&rest, '[') && !line_is_prompt(line))
		return read_cable(file, line);
	if (scan_node_type(&rest, &type) && (begun || scanner_has(line, "\"")))
		return read_node(file, rest, type);
	rest = line;
	uint64_t *attribute = scan_attribute_name(&rest, &file->next, &max);

	if (attribute && scan_char(&rest, '='))
		return read_attribute(file, rest, attribute, max);
	rest = line;
	/* The headings are those of --grouping. */
	if (line_is_aside(line) || scan_one_of(&rest, "Chassis", "Non-Chassis", "Hostname"))
		return 0;
	if (scan_word(&rest, "include"))
		return reject(reader,
		              "ibsim's 'include' is not supported: join the files into one");
	if (begun && scan_word(&rest, "do"))
		return reject(reader,
		              "ibsim's 'do' is not supported: use 'softband fault' instead");
	if (!begun)
		return read_banner(file, line);
	return reader_expected(reader, line, "a Switch or Ca line, or a [port]");
}

static bool claims(struct scanner line)
{
	enum node_type type;
	uint64_t ports;

	return scan_node_type(&line, &type) && scan_decimal(&line, &ports) && scan_char(&line, '"');
}

static int read_file(struct reader *reader)
{
	struct net_file file = { .reader = reader };
	struct scanner line;
	int result = 0;

	while (result == 0 && (result = reader_next(reader, &line)) > 0)
		result = read_line(&file, line);
	if (result == 0 && !reader->draft->topology->node_count)
		result = draft_fail(
			reader->draft, 1,
			"no Switch or Ca line as in ibnetdiscover's output or an ibsim net "
			"file, and none of ibnetdiscover -p, iblinkinfo, a .lst file or "
			"Slurm's topology.conf");
	result = result ?: draft_join_by_ids(reader->draft, file.cables, file.cable_count);
	free(file.cables);
	return result;
}

const struct topology_format ibnetdiscover_format = { claims, read_file };
