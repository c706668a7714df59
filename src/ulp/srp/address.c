#include "ulp/srp/address.h"
#include "subnet/selection.h"

#include "base/text.h"
#include "cm/negotiation/settings.h"
#include "sm/agent/io_unit.h"
#include "subnet/ethernet.h"
#include "wire/pkey.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <strings.h>

#define BLANKS " \t\r\n"

enum {
	TEXT_MAX = 1024,
	HEX_DIGITS = 16,
	DEFAULT_PKEY = 0xffff,
	IO_CLASS_REVISION_10 = 0xff00,
};

enum key {
	KEY_ID_EXT,
	KEY_IOC_GUID,
	KEY_DGID,
	KEY_SERVICE_ID,
	KEY_PKEY,
	KEY_DEST,
	KEY_SRC,
	KEY_INITIATOR_EXT,
	KEY_IO_CLASS,
	KEYS_USED,
};

/* Those beyond enum key tune Linux's own queues, and mean nothing here. */
static const char *const KEYS[] = {
	"id_ext",
	"ioc_guid",
	"dgid",
	"service_id",
	"pkey",
	"dest",
	"src",
	"initiator_ext",
	"io_class",
	"ch_count",
	"queue_size",
	"max_sect",
	"max_cmd_per_lun",
	"target_can_queue",
	"cmd_sg_entries",
	"allow_ext_sg",
	"sg_tablesize",
	"max_it_iu_size",
	"tl_retry_count",
	"comp_vector",
};

/* How many digits there were, or zero if the text is not hexadecimal or has too many. */
static size_t read_hex(const char *text, size_t count, uint64_t *numbers)
{
	size_t digits = 0;

	memset(numbers, 0, count * sizeof(*numbers));
	for (text += strncasecmp(text, "0x", 2) ? 0 : 2; *text; text++) {
		if (*text == ':')
			continue;
		if (!isxdigit((uint8_t)*text) || digits == count * HEX_DIGITS)
			return 0;
		uint64_t *number = &numbers[digits++ / HEX_DIGITS];

		*number = *number << 4 | strtoul((char[]){ *text, 0 }, NULL, 16);
	}
	return digits;
}

bool srp_read_id(const char *text, size_t count, uint64_t *numbers)
{
	return !strstr(text, "::") && read_hex(text, count, numbers) == count * HEX_DIGITS;
}

static char *trim(char *text)
{
	text += strspn(text, BLANKS);
	for (char *end = text + strlen(text); end > text && strchr(BLANKS, end[-1]);)
		*--end = '\0';
	return text;
}

static union cma_address ib_address(struct gid gid, uint64_t service_id, uint16_t pkey)
{
	union cma_address address = { .ib = { .sib_family = AF_IB,
		                              .sib_pkey = htobe16(pkey),
		                              .sib_sid = htobe64(service_id),
		                              .sib_sid_mask = UINT64_MAX } };

	memcpy(&address.ib.sib_addr, gid.raw, sizeof(gid.raw));
	return address;
}

static union cma_address ip_of(const struct port *port)
{
	const bool is_six = !gid_is_zero(&port->ip) && !gid_is_ipv4(&port->ip);
	union cma_address address = { .ib.sib_family = is_six ? AF_INET6 : AF_INET };

	cma_address_set_port(&address, port);
	return address;
}

/* The host's main port, if that is among those named. */
static int find_port(const struct fabric *fabric, const char *name, uint32_t *found,
                     struct error *err)
{
	struct selection ports;
	const int result = host_ports_lookup(fabric, name, &ports, err);

	if (result)
		return result;
	*found = fabric->hosts[ports.host].main_port;
	host_for_each_port(port, fabric, &fabric->hosts[ports.host])
		if (!selection_has(fabric, &ports, *found) && fabric->ports[port].address)
			*found = port;
	return selection_has(fabric, &ports, *found)
	               ? 0
	               : fail(err, ENETDOWN, "%s has no cabled port", name);
}

static int read_place(const struct fabric *fabric, const char *name, union cma_address *address,
                      struct error *err)
{
	uint32_t port;

	*address = (union cma_address){ .ib.sib_family = AF_INET6 };
	if (inet_pton(AF_INET6, name, &address->in6.sin6_addr) == 1)
		return 0;
	address->family = AF_INET;
	if (inet_pton(AF_INET, name, &address->in.sin_addr) == 1)
		return 0;
	const int result = find_port(fabric, name, &port, err);

	if (!result)
		*address = ip_of(&fabric->ports[port]);
	return result;
}

/* NAME, NAME:PORT or [IPV6]:PORT. */
static int read_endpoint(const struct fabric *fabric, char *text, uint16_t default_number,
                         union cma_address *address, struct error *err)
{
	char *bracket = text[0] == '[' ? strchr(text, ']') : NULL;
	char *colon = strchr(bracket ?: text, ':');
	uint64_t number = default_number;

	if (colon && !strchr(colon + 1, ':')) {
		*colon = '\0';
		if (!text_to_number(colon + 1, UINT16_MAX, &number) || (!number && default_number))
			return fail(err, EINVAL, "'%s' is not a port from 1 to 65535", colon + 1);
	}
	if (bracket && !bracket[1]) {
		*bracket = '\0';
		text++;
	}
	const int result = read_place(fabric, text, address, err);

	if (!result)
		cma_address_set_number(address, (uint16_t)number);
	return result;
}

static int split_pairs(char *text, char *values[KEYS_USED], struct error *err)
{
	for (char *rest, *pair = strtok_r(text, ",\n", &rest); pair;
	     pair = strtok_r(NULL, ",\n", &rest)) {
		char *value = pair;
		struct nearest nearest = { .word = trim(strsep(&value, "=")) };
		size_t key = 0;

		if (!*nearest.word && !value)
			continue;
		for (; key < ARRAY_SIZE(KEYS) && strcasecmp(KEYS[key], nearest.word); key++)
			nearest_offer(&nearest, KEYS[key]);
		if (key == ARRAY_SIZE(KEYS))
			return fail(err, EINVAL,
			            "the target has the unknown key '%s'; did you mean %s?",
			            nearest.word, nearest_names(&nearest));
		if (!value)
			return fail(err, EINVAL, "the target's %s has no value", KEYS[key]);
		if (key < KEYS_USED)
			values[key] = trim(value);
	}
	return 0;
}

static int read_numbers(char *const values[KEYS_USED], uint64_t numbers[KEYS_USED],
                        struct error *err)
{
	const bool by_gid = !values[KEY_DEST];

	for (enum key key = 0; key < KEYS_USED; key++) {
		const bool is_short = key == KEY_PKEY || key == KEY_IO_CLASS;

		if (!values[key] && key <= (by_gid ? KEY_SERVICE_ID : KEY_IOC_GUID))
			return fail(err, EINVAL, "the target lacks %s%s", KEYS[key],
			            key >= KEY_DGID ? ", or else dest" : "");
		if (!values[key] || key == KEY_DGID || key == KEY_DEST || key == KEY_SRC)
			continue;
		if (!read_hex(values[key], 1, &numbers[key]) || (is_short && numbers[key] >> 16))
			return fail(err, EINVAL,
			            "the target's %s takes up to %d hex digits, not '%s'",
			            KEYS[key], is_short ? 4 : HEX_DIGITS, values[key]);
	}
	return 0;
}

static int read_pairs(const struct fabric *fabric, char *text, struct srp_address *address,
                      struct error *err)
{
	char *values[KEYS_USED] = { 0 };
	uint64_t numbers[KEYS_USED] = { [KEY_PKEY] = DEFAULT_PKEY }, halves[2];
	struct gid gid;
	int result = split_pairs(text, values, err) ?: read_numbers(values, numbers, err);
	if (result)
		return result;
	address->target = (struct srp_port_id){ numbers[KEY_ID_EXT], numbers[KEY_IOC_GUID] };
	address->has_extension = values[KEY_INITIATOR_EXT];
	address->extension = numbers[KEY_INITIATOR_EXT];
	address->swapped = numbers[KEY_IO_CLASS] == IO_CLASS_REVISION_10;
	if (values[KEY_DEST]) {
		if (values[KEY_SRC])
			result = read_endpoint(fabric, values[KEY_SRC], 0, &address->source, err);
		return result
		               ?: read_endpoint(fabric, values[KEY_DEST], SRP_DEFAULT_PORT,
		                                &address->destination, err);
	}
	if (srp_read_id(values[KEY_DGID], 2, halves))
		gid = gid_make(halves[0], halves[1]);
	else if (inet_pton(AF_INET6, values[KEY_DGID], gid.raw) != 1)
		return fail(err, EINVAL, "the target's dgid takes 32 hex digits, not '%s'",
		            values[KEY_DGID]);
	address->destination =
		ib_address(gid, numbers[KEY_SERVICE_ID], (uint16_t)numbers[KEY_PKEY]);
	return 0;
}

static uint32_t host_that_answers(const struct fabric *fabric, uint32_t host)
{
	for (unsigned hops = 0; hops < SRP_REDIRECTS_MAX; hops++) {
		const uint64_t next = setting_get(&fabric->hosts[host], SETTING_CM_REDIRECT);

		if (next >= fabric->root->host_count)
			break;
		host = (uint32_t)next;
	}
	return host;
}

static int discover(const struct fabric *fabric, uint32_t port, struct srp_address *address,
                    struct error *err)
{
	const uint32_t host = port_node(fabric, port)->host;
	const uint32_t server = host_that_answers(fabric, host);
	const uint64_t slots = io_unit_occupancy(fabric, server);
	const char *name = fabric->hosts[host].name;
	struct io_controller controller;

	if (!io_unit_slot(fabric, server, (unsigned)ffsll((long long)slots), &controller))
		return fail(err, ECONNREFUSED,
		            "no SRP target runs on %s; `softband srp list` shows those that do",
		            fabric->hosts[server].name);
	if (slots & (slots - 1))
		return fail(err, EINVAL,
		            "%s has several SRP targets; name one from `softband srp list`, as in "
		            "%s:%u",
		            name, name, (uint16_t)controller.service_id);
	const struct srp_address_text target =
		srp_address_of(fabric, port, controller.service_id, DEFAULT_PKEY);
	const int result = srp_address_read(fabric, target.text, address, err);

	/* With zero, the route takes the first partition in which the two ports can talk. */
	if (address->destination.family == AF_IB)
		address->destination.ib.sib_pkey = 0;
	return result;
}

int srp_address_read(const struct fabric *fabric, const char *text, struct srp_address *address,
                     struct error *err)
{
	char copy[TEXT_MAX + 1];

	*address = (struct srp_address){ 0 };
	if (strlen(text) > TEXT_MAX)
		return fail(err, EINVAL, "the target's name is longer than %d bytes", TEXT_MAX);
	char *word = trim(strcpy(copy, text));
	uint32_t port;

	if (port_by_address_text(fabric, word) == NO_INDEX &&
	    find_port(fabric, word, &port, NULL) == 0)
		return discover(fabric, port, address, err);
	if (strchr(word, '='))
		return read_pairs(fabric, word, address, err);
	return read_endpoint(fabric, word, SRP_DEFAULT_PORT, &address->destination, err);
}

struct srp_address_text srp_address_of(const struct fabric *fabric, uint32_t port,
                                       uint64_t service_id, uint16_t pkey)
{
	const struct gid gid = port_gid(&fabric->ports[port]);
	struct srp_address_text out = { "" };

	text_append(out.text, sizeof(out.text), "id_ext=%016" PRIx64 ",ioc_guid=%016" PRIx64,
	            service_id, port_node(fabric, port)->guid);
	if (fabric_is_ethernet(fabric)) {
		const union cma_address ip = ip_of(&fabric->ports[port]);

		text_append(out.text, sizeof(out.text),
		            ip.family == AF_INET6 ? ",dest=[%s]:%u" : ",dest=%s:%u",
		            cma_address_text(&ip).text, (uint16_t)service_id);
		return out;
	}
	text_append(out.text, sizeof(out.text), ",dgid=");
	for (size_t i = 0; i < sizeof(gid.raw); i++)
		text_append(out.text, sizeof(out.text), "%02x", gid.raw[i]);
	text_append(out.text, sizeof(out.text), ",pkey=%04x,service_id=%016" PRIx64,
	            pkey | PKEY_FULL, service_id);
	return out;
}
