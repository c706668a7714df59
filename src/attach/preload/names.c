/* The fabric's hosts in the resolver. */
#include "attach/host.h"
#include "attach/real.h"
#include "subnet/environment.h"
#include "subnet/host_list.h"
#include "subnet/partition_address.h"

#include <arpa/inet.h>
#include <strings.h>

/* What a hostent points at. */
struct host_answer {
	char *aliases[1];
	char *addresses[2];
	union {
		struct in_addr ipv4;
		struct in6_addr ipv6;
	} address;
	char name[NAME_SIZE];
};

/* On a networked fabric the address is the machine's, and implies no IPv6 one. */
static bool answer_from(const struct host_entry *entry, int family, struct host_answer *answer)
{
	const uint32_t network = network_of_ipv4(entry->address);

	memcpy(answer->name, entry->name, sizeof(answer->name));
	if (family == AF_INET)
		answer->address.ipv4 = entry->address;
	else
		answer->address.ipv6 =
			address_ipv6(address_make(network, (uint16_t)ntohl(entry->address.s_addr)));
	return family == AF_INET || network != NO_INDEX;
}

static bool look_up_in_list(const char *name, int family, struct host_answer *answer)
{
	struct host_entry entry;

	for (const char *list = environment_get(ENV_NAMES); host_list_next(&list, &entry);)
		if (strcasecmp(entry.name, name) == 0)
			return answer_from(&entry, family, answer);
	return false;
}

static bool reverse_in_list(bool is_ipv4, struct host_answer *answer)
{
	const struct in6_addr *ipv6 = &answer->address.ipv6;
	const in_addr_t ipv4 = is_ipv4 ? answer->address.ipv4.s_addr : ipv6->s6_addr32[3];
	struct host_answer listed;
	struct host_entry entry;

	for (const char *list = environment_get(ENV_NAMES); host_list_next(&list, &entry);) {
		if (answer_from(&entry, AF_INET6, &listed) &&
		    (is_ipv4 || IN6_IS_ADDR_V4MAPPED(ipv6)
		             ? ipv4 == entry.address.s_addr
		             : IN6_ARE_ADDR_EQUAL(ipv6, &listed.address.ipv6))) {
			memcpy(answer->name, entry.name, sizeof(answer->name));
			return true;
		}
	}
	return false;
}

/*
 * A name has an IPv6 address only when that is asked for, since the kernel does not know it: a
 * program that tried it first for TCP would fail or wait.
 */
static bool look_up(const char *name, int family, struct host_answer *answer)
{
	if (!name || (family != AF_INET && family != AF_INET6) || !strcasecmp(name, "localhost"))
		return false;
	const struct view *view = attach_names_view();

	if (!view)
		return look_up_in_list(name, family, answer);
	const uint32_t index = fabric_find_host(&view->fabric, name);

	if (index == NO_INDEX || view->fabric.hosts[index].main_port == NO_INDEX)
		return false;
	const struct host *host = &view->fabric.hosts[index];
	const struct port *port = &view->fabric.ports[host->main_port];

	if (!port->address)
		return false;
	if (family == AF_INET)
		answer->address.ipv4 = port_ipv4(port);
	else
		answer->address.ipv6 = port_ipv6(port);
	memcpy(answer->name, host->name, sizeof(answer->name));
	return true;
}

/* libc builds the list, from the numeric address, so its freeaddrinfo still fits. */
EXPORT int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                       struct addrinfo **results)
{
	struct addrinfo numeric = hints ? *hints : (struct addrinfo){ 0 };
	const int family = numeric.ai_family == AF_UNSPEC ? AF_INET : numeric.ai_family;
	char digits[INET6_ADDRSTRLEN];
	struct host_answer answer;

	if ((numeric.ai_flags & AI_NUMERICHOST) || !look_up(name, family, &answer))
		return real()->getaddrinfo(name, service, hints, results);
	inet_ntop(family, &answer.address, digits, sizeof(digits));
	numeric.ai_flags = (numeric.ai_flags | AI_NUMERICHOST) & ~AI_ADDRCONFIG;
	const int result = real()->getaddrinfo(digits, service, &numeric, results);
	char *canonical = result == 0 && (*results)->ai_canonname ? strdup(answer.name) : NULL;

	if (canonical) {
		free((*results)->ai_canonname);
		(*results)->ai_canonname = canonical;
	}
	return result;
}

static struct hostent *describe(struct host_answer *answer, int family, struct hostent *entry)
{
	answer->aliases[0] = answer->addresses[1] = NULL;
	answer->addresses[0] = (char *)&answer->address;
	*entry = (struct hostent){
		.h_name = answer->name,
		.h_aliases = answer->aliases,
		.h_addrtype = family,
		.h_length = family == AF_INET ? sizeof(struct in_addr) : sizeof(struct in6_addr),
		.h_addr_list = answer->addresses,
	};
	return entry;
}

static struct hostent *look_up_static(const char *name, int family)
{
	static struct host_answer answer;
	static struct hostent entry;

	return look_up(name, family, &answer) ? describe(&answer, family, &entry) : NULL;
}

EXPORT struct hostent *gethostbyname(const char *name)
{
	return look_up_static(name, AF_INET) ?: real()->gethostbyname(name);
}

EXPORT struct hostent *gethostbyname2(const char *name, int family)
{
	return look_up_static(name, family) ?: real()->gethostbyname2(name, family);
}

static int answer_in(char *buffer, size_t room, const struct host_answer *found, int family,
                     struct hostent *entry, struct hostent **result, int *host_error)
{
	const size_t padding = -(uintptr_t)buffer % _Alignof(struct host_answer);

	*result = NULL;
	if (room < padding + sizeof(*found)) {
		*host_error = NETDB_INTERNAL;
		return errno = ERANGE;
	}
	*result = describe(memcpy(buffer + padding, found, sizeof(*found)), family, entry);
	*host_error = NETDB_SUCCESS;
	return 0;
}

EXPORT int gethostbyname_r(const char *name, struct hostent *entry, char *buffer, size_t room,
                           struct hostent **result, int *host_error)
{
	struct host_answer found;

	if (look_up(name, AF_INET, &found))
		return answer_in(buffer, room, &found, AF_INET, entry, result, host_error);
	return real()->gethostbyname_r(name, entry, buffer, room, result, host_error);
}

EXPORT int gethostbyname2_r(const char *name, int family, struct hostent *entry, char *buffer,
                            size_t room, struct hostent **result, int *host_error)
{
	struct host_answer found;

	if (look_up(name, family, &found))
		return answer_in(buffer, room, &found, family, entry, result, host_error);
	return real()->gethostbyname2_r(name, family, entry, buffer, room, result, host_error);
}

/* Partitions take the loopback networks above the hosts', and are not in the fabric's outline. */
static bool may_be_in_partition(const struct host_answer *answer, bool is_ipv4)
{
	const struct in6_addr *ipv6 = &answer->address.ipv6;
	const uint32_t number = ntohl(is_ipv4 ? answer->address.ipv4.s_addr : ipv6->s6_addr32[3]);

	return (is_ipv4 || IN6_IS_ADDR_V4MAPPED(ipv6)) && number >> 24 == IN_LOOPBACKNET &&
	       (number >> 16 & UINT8_MAX) >= PARTITION_NETWORKS_FIRST;
}

/* Without this, a reverse look-up would wait for a name server that cannot know. */
static bool reverse_look_up(const void *address, socklen_t size, int family,
                            struct host_answer *answer)
{
	const bool is_ipv4 = family == AF_INET && size == sizeof(struct in_addr);

	if (!is_ipv4 && (family != AF_INET6 || size != sizeof(struct in6_addr)))
		return false;
	memcpy(&answer->address, address, size);
	const struct view *view =
		may_be_in_partition(answer, is_ipv4) ? attach_view() : attach_names_view();

	if (!view)
		return reverse_in_list(is_ipv4, answer);
	if (fabric_is_networked(&view->fabric))
		return false;
	const uint32_t port = is_ipv4 ? port_by_ipv4(&view->fabric, answer->address.ipv4)
	                              : port_by_ipv6(&view->fabric, &answer->address.ipv6);

	if (port != NO_INDEX)
		memcpy(answer->name, port_host(&view->fabric, port)->name, sizeof(answer->name));
	return port != NO_INDEX;
}

EXPORT struct hostent *gethostbyaddr(const void *address, socklen_t size, int family)
{
	static struct host_answer answer;
	static struct hostent entry;

	return reverse_look_up(address, size, family, &answer)
	               ? describe(&answer, family, &entry)
	               : real()->gethostbyaddr(address, size, family);
}

EXPORT int gethostbyaddr_r(const void *address, socklen_t size, int family, struct hostent *entry,
                           char *buffer, size_t room, struct hostent **result, int *host_error)
{
	struct host_answer found;

	if (reverse_look_up(address, size, family, &found))
		return answer_in(buffer, room, &found, family, entry, result, host_error);
	return real()->gethostbyaddr_r(address, size, family, entry, buffer, room, result,
	                               host_error);
}

static bool reverse_socket(const struct sockaddr *address, socklen_t size,
                           struct host_answer *answer)
{
	if (address && size >= sizeof(struct sockaddr_in6) && address->sa_family == AF_INET6)
		return reverse_look_up(&((const struct sockaddr_in6 *)address)->sin6_addr,
		                       sizeof(struct in6_addr), AF_INET6, answer);
	return address && size >= sizeof(struct sockaddr_in) &&
	       reverse_look_up(&((const struct sockaddr_in *)address)->sin_addr,
	                       sizeof(struct in_addr), address->sa_family, answer);
}

EXPORT int getnameinfo(const struct sockaddr *address, socklen_t size, char *host, socklen_t room,
                       char *service, socklen_t service_room, int flags)
{
	struct host_answer answer;

	if (!host || !room || flags & NI_NUMERICHOST || !reverse_socket(address, size, &answer))
		return real()->getnameinfo(address, size, host, room, service, service_room, flags);
	if (strlen(answer.name) >= room)
		return EAI_OVERFLOW;
	strcpy(host, answer.name);
	return real()->getnameinfo(address, size, NULL, 0, service, service_room,
	                           flags & ~NI_NAMEREQD);
}
