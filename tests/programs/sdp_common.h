/* What the socket tests share. They use only libc, and ask for SDP by its old address family. */
#pragma once

#include "seconds.h"

#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>
#include <unistd.h>

#define AF_INET_SDP 27
#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))

#define CHECK(condition)                                                                           \
	do {                                                                                       \
		if (!(condition)) {                                                                \
			fprintf(stderr, "%s:%d: %s does not hold (errno: %m)\n", __FILE__,         \
			        __LINE__, #condition);                                             \
			exit(1);                                                                   \
		}                                                                                  \
	} while (0)

#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

static inline uint64_t next_random(uint64_t *state)
{
	uint64_t value = *state += 0x9e3779b97f4a7c15;

	value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
	value = (value ^ value >> 27) * 0x94d049bb133111eb;
	return value ^ value >> 31;
}

/* From 1 to 2^bits, with every order of magnitude as likely. */
static inline size_t random_size(uint64_t *state, unsigned bits)
{
	const size_t limit = (size_t)1 << next_random(state) % (bits + 1);

	return 1 + next_random(state) % limit;
}

static inline void set_option(int fd, int level, int name, int value)
{
	CHECK(setsockopt(fd, level, name, &value, sizeof(value)) == 0);
}

static inline void set_nonblocking(int fd)
{
	CHECK(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK) == 0);
}

static inline struct sockaddr_in loopback(uint16_t port)
{
	return (struct sockaddr_in){ AF_INET, htons(port), { htonl(INADDR_LOOPBACK) }, { 0 } };
}

static inline int listen_on_loopback(int family)
{
	const struct sockaddr_in address = loopback(0);
	const int fd = socket(family, SOCK_STREAM, 0);

	CHECK(bind(fd, (const struct sockaddr *)&address, sizeof(address)) == 0);
	CHECK(listen(fd, 128) == 0);
	return fd;
}

static inline struct sockaddr_in address_of(int fd)
{
	struct sockaddr_in address = { 0 };
	socklen_t size = sizeof(address);

	CHECK(getsockname(fd, (struct sockaddr *)&address, &size) == 0);
	return address;
}

static inline int connect_to(int family, struct sockaddr_in address)
{
	const int fd = socket(family, SOCK_STREAM, 0);

	CHECK(connect(fd, (const struct sockaddr *)&address, sizeof(address)) == 0);
	return fd;
}

static inline void make_pair(int family, int ends[2])
{
	const int listener = listen_on_loopback(family);

	ends[0] = connect_to(family, address_of(listener));
	ends[1] = accept(listener, NULL, NULL);
	CHECK(ends[1] >= 0 && close(listener) == 0);
}

static inline int socket_error(int fd)
{
	int error = -1;
	socklen_t size = sizeof(error);

	CHECK(getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &size) == 0);
	return error;
}
