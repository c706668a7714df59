/*
 * OpenSM's opensm-subnet.lst and ibdiagnet's .lst. A line is two ends and the link between them,
 * with all numbers in hexadecimal:
 *
 *     { CA Ports:02 SystemGUID:... NodeGUID:... PortGUID:... VenID:0002C9 DevID:1003 Rev:00000000
 *     {a HCA-1} LID:0005 PN:01 } { SW-SM Ports:24 ... PN:14 } PHY=4x LOG=ACT SPD=2.5
 */
#include "subnet/topology/read/listing.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static enum node_type scan_type(struct scanner *line)
{
	if (!scan_char(line, '{'))
		return 0;
	const enum node_type type = scan_word(line, "CA")            ? NODE_ADAPTER
	                            : scan_word(line, "SW")          ? NODE_SWITCH
	                            : scan_one_of(line, "Rt", "RTR") ? NODE_ROUTER
	                                                             : 0;

	scan_word(line, "-SM");
	return type;
}

static bool claims(struct scanner line)
{
	return scan_type(&line) && scan_word(&line, "Ports");
}

static int read_field(const struct reader *reader, struct scanner *line, const char *name,
                      uint64_t max, uint64_t *value)
{
	const struct scanner start = *line;
	char what[48];

	if (!scan_word(line, name) || !scan_char(line, ':') || !scan_hexadecimal(line, value)) {
		snprintf(what, sizeof(what), "%s: and a hexadecimal number", name);
		return reader_expected(reader, start, what);
	}
	if (*value > max)
		return reject(reader, "%s:%" PRIX64 " is above the limit of %" PRIX64, name, *value,
		              max);
	return 0;
}

/* A description may hold braces, so it ends only at one that the LID follows. */
static int read_description(const struct reader *reader, struct scanner *line,
                            struct listed_port *port)
{
	struct scanner rest = *line;

	if (scan_char(&rest, '{'))
		for (const char *start = rest.at; scan_until(&rest, "}"), rest.at < rest.end;) {
			const struct scanner inside = { start, rest.at++ };
			struct scanner after = rest;

			if (scan_word(&after, "LID") && scan_char(&after, ':')) {
				scanner_copy(inside, port->description, sizeof(port->description));
				*line = rest;
				return 0;
			}
		}
	return reader_expected(reader, *line, "a description in braces, and LID:");
}

static int read_end(const struct reader *reader, struct scanner *line, struct listed_port *port)
{
	uint64_t ports = 0, vendor = 0, device = 0, revision = 0, lid = 0, number = 0;
	const struct scanner start = *line;

	port->type = (uint8_t)scan_type(line);
	if (!port->type)
		return reader_expected(reader, start, "a brace and CA, SW or Rt");
	if (read_field(reader, line, "Ports", NODE_PORTS_MAX, &ports) ||
	    read_field(reader, line, "SystemGUID", UINT64_MAX, &port->system_guid) ||
	    read_field(reader, line, "NodeGUID", UINT64_MAX, &port->node_guid) ||
	    read_field(reader, line, "PortGUID", UINT64_MAX, &port->guid) ||
	    read_field(reader, line, "VenID", 0xffffff, &vendor) ||
	    read_field(reader, line, "DevID", UINT32_MAX, &device) ||
	    read_field(reader, line, "Rev", UINT32_MAX, &revision) ||
	    read_description(reader, line, port) ||
	    read_field(reader, line, "LID", UINT16_MAX, &lid) ||
	    read_field(reader, line, "PN", UINT8_MAX, &number))
		return -EINVAL;
	if (!scan_char(line, '}'))
		return reader_expected(reader, *line, "a closing brace");
	if (!port->node_guid)
		return reject(reader, "a NodeGUID may not be zero");
	port->owner = port->node_guid;
	port->port_count = (uint8_t)ports;
	port->vendor_id = (uint32_t)vendor;
	/* For the far end, OpenSM swaps the ID's bytes as if there were four. */
	port->device_id = (uint32_t)(device > UINT16_MAX ? device >> 16 : device);
	port->revision = (uint32_t)revision;
	return reader_take_lid(reader, lid, &port->lid)
	               ?: reader_take_port(reader, number, &port->number);
}

static bool scan_key(struct scanner *line, const char *key)
{
	return scan_word(line, key) && scan_char(line, '=') && !scan_end(line);
}

static int read_link(struct listing *listing, struct scanner line)
{
	const struct reader *reader = listing->reader;
	struct listed_link link = { 0 };
	struct scanner width, state;

	if (read_end(reader, &line, &link.near) < 0 || read_end(reader, &line, &link.far) < 0)
		return -EINVAL;
	if (!scan_key(&line, "PHY") || !scan_token(&line, &width) || !scan_key(&line, "LOG") ||
	    !scan_token(&line, &state))
		return reader_expected(reader, line, "PHY=WIDTH LOG=STATE");
	link.width = scan_width(&width);
	/* Versions from before DDR print no speed. */
	if (scan_end(&line) && line.end != reader->rest.end)
		link.speed = SPEED_SDR;
	else if (scan_key(&line, "SPD"))
		link.speed = (uint16_t)scan_speed(&line);
	else
		return reader_expected(reader, line, "SPD=SPEED");
	/* OpenSM 3.3.23, which distributions have, knows every speed before NDR. */
	if (!link.speed) {
		link.speed = SPEED_NDR;
		reader_assume_rate(reader, link.width, link.speed);
	}
	return listing_add(listing, &link);
}

static int read_file(struct reader *reader)
{
	struct listing listing = { .reader = reader, .may_list_once = true };
	struct scanner line;
	int result = 0;

	while (result == 0 && (result = reader_next(reader, &line)) > 0)
		result = claims(line) ? read_link(&listing, line)
		                      : listing_pass_over(&listing, line,
		                                          "a line that begins like { SW Ports:");
	result = result ?: listing_build(&listing);
	free(listing.links);
	return result;
}

const struct topology_format lst_format = { claims, read_file };
