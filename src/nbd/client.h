/*
 * One connection, whose socket never blocks. Many requests come in one call and many replies leave
 * in one, straight from the disk's buffers. A client that has its share of memory is not read from
 * until it has taken some replies.
 */
#pragma once

#include "nbd/session.h"

enum {
	NBD_INPUT_SIZE = 64 << 10, /* which an option must fit */
};

/* Its user fills in the first part, and zeroes the rest. */
struct nbd_client {
	int fd;
	struct nbd_disk *disk;
	/* It has a new reply, so nbd_client_serve is due. */
	void (*wake)(struct nbd_client *client);
	/* About the first thing that the client does wrong. */
	void (*complain)(struct nbd_client *client, const char *why);

	/* Its user changes these two. */
	bool held;    /* no request is taken, or more of one */
	bool hung_up; /* it has closed its socket */

	struct nbd_session session;
	bool complained;
	uint32_t exchanges;
	size_t buffered; /* in their buffers */

	struct exchange *receiving; /* a write whose data has not all come */
	uint32_t missing;
	size_t input_start, input_end;
	uint8_t input[NBD_INPUT_SIZE];

	struct list replies;
	size_t sent;     /* of the first reply */
	bool write_shut; /* replies are dropped, but what the client has sent is still done */
};

/* Queues the greeting. */
void nbd_client_open(struct nbd_client *client);
/* Sends what it can, and takes requests. It reads the socket only if that is `readable`. */
void nbd_client_serve(struct nbd_client *client, bool readable);
/* Takes no more requests. */
void nbd_client_end(struct nbd_client *client);
/* With no operation under way. The socket is the caller's to close. */
void nbd_client_close(struct nbd_client *client);

bool nbd_client_wants_input(const struct nbd_client *client);

static inline bool nbd_client_has_output(const struct nbd_client *client)
{
	return !list_empty(&client->replies);
}

static inline bool nbd_client_is_over(const struct nbd_client *client)
{
	return client->session.phase == NBD_ENDED && !client->exchanges;
}
