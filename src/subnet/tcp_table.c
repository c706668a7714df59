#include "subnet/tcp_table.h"

#include "base/sys.h"
#include "base/text.h"
#include "subnet/address.h"
#include "subnet/directory.h"
#include "subnet/selection.h"

#include <inttypes.h>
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

/* A note is a symbolic link, whose target reads "INODE HOST". */
struct note {
	char name[sizeof("tcp-65535")];
	char text[sizeof("18446744073709551615 ") + NAME_SIZE];
};

static struct note note_for(uint16_t port)
{
	struct note note = { 0 };

	snprintf(note.name, sizeof(note.name), "tcp-%u", port);
	return note;
}

void tcp_note_listener(int directory, const char *host, uint16_t port, int fd)
{
	struct note note = note_for(port);
	struct stat status;

	/* A fabric that has ended must be left empty. */
	if (sys(fstat, fd, &status) || sys(faccessat, directory, LEASE_FIFO, F_OK))
		return;
	snprintf(note.text, sizeof(note.text), "%" PRIu64 " %s", (uint64_t)status.st_ino, host);
	sys(unlinkat, directory, note.name, 0);
	sys(symlinkat, note.text, directory, note.name);
}

struct search {
	const struct fabric *fabric;
	struct selection owners; /* of the addresses that count */
	uint16_t port;
	uint64_t foreign_inode; /* of the noted listener if that is another host's, or zero */
	bool has_own, has_wildcard, has_foreign;
};

static struct search search_for(const struct fabric *fabric, int directory, struct selection owners,
                                uint16_t port)
{
	struct note note = note_for(port);
	char *name;

	sys(readlinkat, directory, note.name, note.text, sizeof(note.text) - 1);
	const uint64_t inode = strtoull(note.text, &name, 10);
	const bool is_foreign = *name && fabric_find_host(fabric, name + 1) != owners.host;

	return (struct search){ fabric, owners, port, .foreign_inode = is_foreign ? inode : 0 };
}

static void take_listener(struct search *search, struct in6_addr address, uint64_t inode)
{
	const uint32_t port = port_by_ipv6(search->fabric, &address);

	search->has_own |= selection_has(search->fabric, &search->owners, port);
	search->has_wildcard |= IN6_IS_ADDR_UNSPECIFIED(&address) ||
	                        (IN6_IS_ADDR_V4MAPPED(&address) && !address.s6_addr32[3]);
	search->has_foreign |= inode && inode == search->foreign_inode;
}

static void search_table(struct search *search, pid_t pid, const char *table)
{
	char line[256], address[4 * HEX_WORD + 1], number[5], state[3], inode[21];

	snprintf(line, sizeof(line), "/proc/%d/net/%s", pid, table);
	FILE *file = fopen(line, "re");

	if (!file)
		return;
	while (fgets(line, sizeof(line), file)) {
		if (sscanf(line, "%*s %32[0-9A-F]:%4s %*s %2s %*s %*s %*s %*s %*s %20s", address,
		           number, state, inode) != 4)
			continue;
		/* Listeners come first, and the rest of the table is slow to make. */
		if (strtoul(state, NULL, 16) != TCP_LISTEN)
			break;
		if (strtoul(number, NULL, 16) == search->port)
			take_listener(search, parse_kernel_address(address),
			              strtoull(inode, NULL, 10));
	}
	fclose(file);
}

bool tcp_listens_beside(pid_t pid, const struct fabric *fabric, int directory,
                        struct selection owners, uint16_t port)
{
	struct search search = search_for(fabric, directory, owners, port);

	search_table(&search, pid, "tcp");
	search_table(&search, pid, "tcp6");
	return search.has_own || (search.has_wildcard && !search.has_foreign);
}

bool tcp_would_stray(const struct fabric *fabric, int directory, uint32_t host, uint16_t port)
{
	struct search search = search_for(fabric, directory, ports_of_host(host), port);

	if (!search.foreign_inode)
		return false;
	search_table(&search, getpid(), "tcp");
	search_table(&search, getpid(), "tcp6");
	return search.has_foreign && !search.has_own;
}
