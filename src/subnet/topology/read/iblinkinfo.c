/*
 * The output of iblinkinfo. By default a heading names the node, and the far end has no GUID:
 *
 *     Switch: 0x0002c90200000100 leaf:
 *         1  7[  ] ==( 4X  10.0 Gbps Active/  LinkUp)==>  2  1[  ] "a HCA-1" ( )
 *         1  8[  ] ==(                 Down/ Polling)==>      [  ] "" ( )
 *     CA: a HCA-1:
 *         0x0002c90300000011  2  1[  ] ==( 4X  10.0 Gbps Active/  LinkUp)==>  1  7[  ] "leaf" ( )
 *
 * With --line there are no headings, and so no types of node, but both ends have a GUID:
 *
 *     0x0002c90200000100 "leaf" 1 7[  ] ==( ... )==> 0x0002c90300000011 2 1[  ] "a HCA-1" ( )
 */
#include "base/text.h"
#include "subnet/topology/read/listing.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct iblinkinfo {
	struct listing listing;
	struct listed_port heading; /* what it says of the ports below it */
	bool has_headings;
};

static bool claims(struct scanner line)
{
	return !scan_end(&line) && isdigit((uint8_t)*line.at) && scanner_has(line, "==(");
}

/* Old versions have no colon after the type. */
static bool scan_heading(struct scanner line, struct listed_port *heading)
{
	struct listed_port port = { .type = scan_word(&line, "CA")       ? NODE_ADAPTER
		                            : scan_word(&line, "Switch") ? NODE_SWITCH
		                            : scan_word(&line, "Router") ? NODE_ROUTER
		                                                         : 0 };
	const char *colon = port.type ? memrchr(line.at, ':', (size_t)(line.end - line.at)) : NULL;

	if (!colon || !scan_end(&(struct scanner){ colon + 1, line.end }))
		return false;
	line.end = colon;
	scan_char(&line, ':');
	if (port.type == NODE_SWITCH && !scan_guid(&line, &port.guid))
		return false;
	scanner_copy(line, port.description, sizeof(port.description));
	port.owner = port.guid;
	*heading = port;
	return true;
}

/* "12 7[  ]", where a chassis has its own number for the port in the brackets. */
static int read_address(const struct reader *reader, struct scanner *line, struct listed_port *port)
{
	uint64_t lid, number;

	if (!scan_decimal(line, &lid) || !scan_decimal(line, &number) || !scan_char(line, '['))
		return reader_expected(reader, *line, "a LID and a port, such as 12 7[  ]");
	scan_until(line, "]");
	scan_char(line, ']');
	return reader_take_lid(reader, lid, &port->lid)
	               ?: reader_take_port(reader, number, &port->number);
}

static int read_near_end(struct iblinkinfo *file, struct scanner text, struct listed_port *port)
{
	const struct reader *reader = file->listing.reader;
	struct listed_port *heading = &file->heading;
	struct scanner description;
	uint64_t guid = 0;

	if (scan_guid(&text, &guid) && scan_quoted(&text, true, &description)) {
		port->owner = port->guid = guid;
		scanner_copy(description, port->description, sizeof(port->description));
	} else if (!heading->type || (heading->type == NODE_SWITCH) == (guid != 0)) {
		return reject(reader, "this port's heading is missing, such as %s",
		              guid ? "CA: NAME:" : "Switch: GUID NAME:");
	} else {
		heading->owner = heading->owner ?: guid;
		*port = *heading;
		port->guid = port->guid ?: guid;
		file->has_headings = true;
	}
	return port->guid ? read_address(reader, &text, port)
	                  : reject(reader, "a GUID may not be zero");
}

/* PortInfo's code, where it is newer than the tool. Zero for anything else. */
static uint64_t scan_undefined(struct scanner *text)
{
	uint64_t code;

	return scan_word(text, "undefined") && scan_char(text, '(') && scan_decimal(text, &code) &&
	                       scan_char(text, ')')
	               ? code
	               : 0;
}

/* "4X 10.0 Gbps (FDR10) Active/ LinkUp)". A port that is down has only the states. */
static void read_state(struct scanner text, struct listed_link *link)
{
	link->disabled = scanner_has(text, "Disabled");
	link->width = scan_width(&text) ?: scan_undefined(&text) == width_to_code(2) ? 2 : 0;
	const uint64_t code = scan_undefined(&text);

	if (code)
		link->speed = code == 4 ? SPEED_HDR : code == 8 ? SPEED_NDR : 0;
	else
		link->speed =
			(uint16_t)(scanner_has(text, "FDR10") ? SPEED_FDR10 : scan_speed(&text));
}

/* "(Could be 4X Could be 25.78125 Gbps)", after a link that runs below its best. */
static void read_ratings(struct scanner text, struct listed_link *link)
{
	for (struct scanner before; scan_past(&text, "Could", &before) && scan_word(&text, "be");) {
		const uint8_t width = scan_width(&text);

		if (width)
			link->rated_width = width;
		else
			link->rated_speed = (uint16_t)scan_speed(&text);
	}
}

static int read_far_end(const struct reader *reader, struct scanner text, struct listed_link *link)
{
	struct scanner description;

	/* Nothing is there, or it did not answer. */
	if (scan_char(&text, '[') || scan_char(&text, '"'))
		return 0;
	scan_guid(&text, &link->far.guid);
	if (read_address(reader, &text, &link->far) < 0)
		return -EINVAL;
	if (!scan_quoted(&text, true, &description))
		return reader_expected(reader, text, "a description in double quotes");
	scanner_copy(description, link->far.description, sizeof(link->far.description));
	read_ratings(text, link);
	return 0;
}

static int read_line(struct iblinkinfo *file, struct scanner line)
{
	const struct reader *reader = file->listing.reader;
	struct scanner near, state;
	struct listed_link link = { 0 };

	if (scan_heading(line, &file->heading))
		return 0;
	if (!claims(line) || !scan_past(&line, "==(", &near))
		return listing_pass_over(&file->listing, line,
		                         "a node's heading, or a port's line with ==(");
	if (!scan_past(&line, "==>", &state))
		return reader_expected(reader, line, "the link's state and ==>");
	read_state(state, &link);
	if (read_near_end(file, near, &link.near) < 0 || read_far_end(reader, line, &link) < 0)
		return -EINVAL;
	if (!link.near.type && link.far.number && !link.far.guid)
		return reject(reader, "the far end's GUID is missing");
	return listing_add(&file->listing, &link);
}

static int compare_nodes(const struct listed_port *a, const struct listed_port *b)
{
	return ORDER(a->lid, b->lid) ?: strcmp(a->description, b->description);
}

static int compare_ports(const struct listed_port *a, const struct listed_port *b)
{
	return compare_nodes(a, b) ?: ORDER(a->number, b->number);
}

static int compare_links(const void *left, const void *right)
{
	const struct listed_link *a = *(const struct listed_link *const *)left;
	const struct listed_link *b = *(const struct listed_link *const *)right;

	return compare_ports(&a->near, &b->near) ?: compare_ports(&a->far, &b->far);
}

static int compare_node_with_link(const void *port, const void *link)
{
	return compare_nodes(port, &(*(const struct listed_link *const *)link)->near);
}

static bool has_twin(const struct listed_link *const *sorted, uint32_t count, size_t index)
{
	for (size_t other = index ? index - 1 : 0; other <= index + 1 && other < count; other++)
		if (compare_links(&sorted[other], &sorted[index]) == 0 &&
		    sorted[other]->near.owner != sorted[index]->near.owner)
			return true;
	return false;
}

/*
 * The far end's own line is the mirror image of this one, which identifies it even where no subnet
 * manager has given out LIDs. Without such a line, the node is known by its LID and description.
 */
static int find_far_owner(const struct listing *listing, const struct listed_link *const *sorted,
                          struct listed_link *link)
{
	const struct listed_link *mirror =
		&(struct listed_link){ .near = link->far, .far = link->near };
	const struct listed_link *const *found = bsearch(
		&mirror, sorted, listing->count, sizeof(struct listed_link *), compare_links);
	struct listed_port *far = &link->far;

	if (found && has_twin(sorted, listing->count, (size_t)(found - sorted)))
		return draft_fail(
			listing->reader->draft, far->line,
			"several nodes are called \"%s\" and have LID %u, so this cable's end is "
			"unknown; `iblinkinfo --line` gives its GUID",
			far->description, far->lid);
	if (!found && far->lid)
		found = bsearch(far, sorted, listing->count, sizeof(struct listed_link *),
		                compare_node_with_link);
	far->owner = found ? (*found)->near.owner : 0;
	return 0;
}

/* For a node that has no line of its own, as adapters with --switches-only. */
static void invent_far_owner(struct listed_link *link)
{
	struct listed_port *far = &link->far;

	far->owner = text_hash(far->lid ?: UINT16_MAX + (uint64_t)far->line, far->description);
	/* Adapters that are cabled back to back are both listed. */
	far->type = link->near.type == NODE_SWITCH ? 0 : NODE_SWITCH;
}

static int compare_descriptions(const void *left, const void *right)
{
	const struct listed_port *a = *(struct listed_port *const *)left;
	const struct listed_port *b = *(struct listed_port *const *)right;

	return strcmp(a->description, b->description) ?: ORDER(a->number, b->number);
}

static bool is_described_as(struct listed_port *const *ports, uint32_t count, uint32_t index,
                            const struct listed_port *port)
{
	return index < count && strcmp(ports[index]->description, port->description) == 0;
}

/* Ports 1 and 2 with different LIDs, and a description that no others have, are one adapter's. */
static void pair_ports(struct listed_port **ports, uint32_t count)
{
	qsort(ports, count, sizeof(struct listed_port *), compare_descriptions);
	for (uint32_t i = 0; i < count; i++)
		if (is_described_as(ports, count, i + 1, ports[i]) &&
		    !is_described_as(ports, count, i + 2, ports[i]) &&
		    !(i && is_described_as(ports, count, i - 1, ports[i])) &&
		    ports[i]->number == 1 && ports[i + 1]->number == 2 &&
		    ports[i]->lid != ports[i + 1]->lid)
			ports[i + 1]->owner = ports[i]->owner;
}

static int find_far_owners(const struct listing *listing)
{
	const struct listed_link **sorted = calloc(listing->count, sizeof(struct listed_link *));
	struct listed_port **unlisted = calloc(listing->count, sizeof(struct listed_port *));
	uint32_t unlisted_count = 0;
	int result = sorted && unlisted ? 0 : -ENOMEM;

	for (uint32_t i = 0; result == 0 && i < listing->count; i++)
		sorted[i] = &listing->links[i];
	if (result == 0)
		qsort(sorted, listing->count, sizeof(struct listed_link *), compare_links);
	for (uint32_t i = 0; result == 0 && i < listing->count; i++) {
		struct listed_link *link = &listing->links[i];

		result = link->far.number ? find_far_owner(listing, sorted, link) : 0;
		if (link->far.number && !link->far.owner) {
			invent_far_owner(link);
			unlisted[unlisted_count++] = &link->far;
		}
	}
	if (result == 0)
		pair_ports(unlisted, unlisted_count);
	free(sorted);
	free(unlisted);
	return result;
}

static int read_file(struct reader *reader)
{
	struct iblinkinfo file = { .listing.reader = reader };
	struct scanner line;
	int result = 0;

	while (result == 0 && (result = reader_next(reader, &line)) > 0)
		result = read_line(&file, line);
	result = result
	                 ?: (file.has_headings ? find_far_owners
	                                       : listing_find_owners)(&file.listing);
	result = result ?: listing_build(&file.listing);
	free(file.listing.links);
	return result;
}

const struct topology_format iblinkinfo_format = { claims, read_file };
