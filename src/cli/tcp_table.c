#include "cli/tcp_table.h"

#include "base/text.h"
#include "fabric/address.h"

#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>

enum {
	HEX_WORD = 8 /* digits */
};

/* The kernel prints an address as its one or four words, each in this machine's byte order. */
static struct in6_addr parse_kernel_address(const char *digits)
{
	const size_t words = strlen(digits) / HEX_WORD;
	struct in6_addr address = ipv4_mapped((struct in_addr){ 0 });

	for (size_t i = 0; i < words; i++) {
		char word[HEX_WORD + 1];

		text_copy(word, sizeof(word), digits + i * HEX_WORD);
		address.s6_addr32[ARRAY_SIZE(address.s6_addr32) - words + i] =
			(uint32_t)strtoul(word, NULL, 16);
	}
	return address;
}

static bool reaches_host(const struct fabric *fabric, uint32_t host, struct in6_addr address)
{
	if (IN6_IS_ADDR_UNSPECIFIED(&address) ||
	    (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr32[3] == INADDR_ANY))
		return true;
	const uint32_t port = port_by_ipv6(fabric, &address);

	return port != NO_INDEX && port_node(fabric, port)->host == host;
}

static bool table_has(const struct fabric *fabric, uint32_t host, uint16_t port, const char *table)
{
	FILE *file = fopen(table, "re");
	char line[256], address[4 * HEX_WORD + 1], number[5], state[3];
	bool found = false;

	if (!file)
		return false;
	while (!found && fgets(line, sizeof(line), file)) {
		if (sscanf(line, "%*s %32[0-9A-F]:%4s %*s %2s", address, number, state) != 3)
			continue;
		/* Listeners come first, and the rest of the table is slow to make. */
		if (strtoul(state, NULL, 16) != TCP_LISTEN)
			break;
		found = strtoul(number, NULL, 16) == port &&
		        reaches_host(fabric, host, parse_kernel_address(address));
	}
	fclose(file);
	return found;
}

bool tcp_listens_beside(pid_t pid, const struct fabric *fabric, uint32_t host, uint16_t port)
{
	char ipv4[32], ipv6[32];

	snprintf(ipv4, sizeof(ipv4), "/proc/%d/net/tcp", pid);
	snprintf(ipv6, sizeof(ipv6), "/proc/%d/net/tcp6", pid);
	return table_has(fabric, host, port, ipv4) || table_has(fabric, host, port, ipv6);
}
