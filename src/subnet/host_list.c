#include "subnet/host_list.h"

#include "subnet/address.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>

void host_list_write(const struct fabric *fabric, char list[HOST_LIST_SIZE])
{
	size_t used = 0;

	list[0] = '\0';
	fabric_for_each_host(index, fabric) {
		const struct host *host = &fabric->hosts[index];
		char figures[INET_ADDRSTRLEN];

		if (HOST_LIST_SIZE - used <= NAME_SIZE + sizeof(figures))
			return;
		if (host->main_port == NO_INDEX || !fabric->ports[host->main_port].address)
			continue;
		const struct in_addr address = port_ipv4(&fabric->ports[host->main_port]);

		used += (size_t)snprintf(list + used, HOST_LIST_SIZE - used, "%s=%s,", host->name,
		                         inet_ntop(AF_INET, &address, figures, sizeof(figures)));
	}
}

static bool take_word(const char **list, char end, char *word, size_t room)
{
	const char *found = strchr(*list, end);

	if (!found || (size_t)(found - *list) >= room)
		return false;
	*(char *)mempcpy(word, *list, (size_t)(found - *list)) = '\0';
	*list = found + 1;
	return true;
}

bool host_list_next(const char **list, struct host_entry *entry)
{
	char figures[INET_ADDRSTRLEN];

	return *list && take_word(list, '=', entry->name, sizeof(entry->name)) &&
	       take_word(list, ',', figures, sizeof(figures)) &&
	       inet_pton(AF_INET, figures, &entry->address) == 1;
}
