/*
 * The output of `ibnetdiscover -p`. Each end is a type, a LID, a port and that port's GUID:
 *
 *     CA  2  1 0x0002c90300000011 4x QDR - SW  1  7 0x0002c90200000100 ( 'a HCA-1' - 'leaf' )
 *     SW  1  8 0x0002c90200000100 4x SDR                                 'leaf'
 */
#include "subnet/topology/read/listing.h"

#include <stdlib.h>

static enum node_type scan_type(struct scanner *line)
{
	return scan_word(line, "CA")   ? NODE_ADAPTER
	       : scan_word(line, "SW") ? NODE_SWITCH
	       : scan_word(line, "RT") ? NODE_ROUTER
	                               : 0;
}

static bool claims(struct scanner line)
{
	uint64_t number;

	return scan_type(&line) && scan_decimal(&line, &number) && scan_decimal(&line, &number) &&
	       scan_guid(&line, &number);
}

static int read_end(const struct reader *reader, struct scanner *line, struct listed_port *port)
{
	uint64_t lid, number;

	port->type = (uint8_t)scan_type(line);
	if (!port->type)
		return reader_expected(reader, *line, "CA, SW or RT");
	if (!scan_decimal(line, &lid) || !scan_decimal(line, &number) ||
	    !scan_guid(line, &port->guid) || !port->guid)
		return reader_expected(reader, *line, "a LID, a port and a GUID");
	return reader_take_lid(reader, lid, &port->lid)
	               ?: reader_take_port(reader, number, &port->number);
}

/* Descriptions may hold quotes and hyphens, so only the three marks together end the first. */
static bool scan_descriptions(struct scanner line, struct listed_link *link)
{
	struct scanner both;

	if (!scan_char(&line, '(') || !scan_enclosed(&line, '\'', &both) || !scan_char(&line, ')'))
		return false;
	for (struct scanner rest = both; scan_until(&rest, "'"), rest.at < rest.end;) {
		const struct scanner near = { both.at, rest.at++ };
		struct scanner far = rest;

		if (scan_char(&far, '-') && scan_char(&far, '\'')) {
			scanner_copy(near, link->near.description, sizeof(link->near.description));
			scanner_copy(far, link->far.description, sizeof(link->far.description));
			return true;
		}
	}
	return false;
}

static int read_link(struct listing *listing, struct scanner line)
{
	const struct reader *reader = listing->reader;
	struct listed_link link = { 0 };
	struct scanner word;

	if (read_end(reader, &line, &link.near) < 0)
		return -EINVAL;
	link.width = scan_width(&line);
	if (!link.width && !scan_unknown_width(&line))
		return reader_expected(reader, line, "a width such as 4x");
	link.speed = (uint16_t)scan_speed(&line);
	if (!scan_char(&line, '-')) {
		/* Some versions leave out the quotes. */
		word = line;
		if (scan_end(&line) || (*line.at == '\'' && !scan_enclosed(&line, '\'', &word)))
			return reader_expected(reader, line,
			                       "a hyphen and the other end, or a 'description'");
		scanner_copy(word, link.near.description, sizeof(link.near.description));
		return listing_add(listing, &link);
	}
	if (read_end(reader, &line, &link.far) < 0)
		return -EINVAL;
	return scan_descriptions(line, &link)
	               ? listing_add(listing, &link)
	               : reader_expected(reader, line, "( 'description' - 'description' )");
}

static int read_file(struct reader *reader)
{
	struct listing listing = { .reader = reader };
	struct scanner line;
	int result = 0;

	while (result == 0 && (result = reader_next(reader, &line)) > 0)
		result = claims(line)
		                 ? read_link(&listing, line)
		                 : listing_pass_over(&listing, line,
		                                     "CA, SW or RT, then a LID, a port and a GUID");
	result = result ?: listing_find_owners(&listing);
	result = result ?: listing_build(&listing);
	free(listing.links);
	return result;
}

const struct topology_format ports_report_format = { claims, read_file };
