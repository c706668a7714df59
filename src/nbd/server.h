/*
 * An NBD server for one disk, which one thread polls.
 *
 * Small requests that find the disk idle make a batch. The sockets are left alone until the batch
 * has ended or a short time has passed. Each wake-up of the client, the server and the target then
 * serves many requests, which matters most when the three share CPUs.
 */
#pragma once

#include "nbd/disk.h"

/* Its user fills in the first part, and zeroes the rest. */
struct nbd_server {
	struct nbd_disk *disk;
	int listener;
	/* About the first thing that a client does wrong. */
	void (*complain)(const char *why);

	int epoll;
	struct list connections, woken;
	struct list hung_up; /* in that order; all others are held behind the first */
	struct list held;
	uint32_t connection_count;
	nsec_t batch_ends_at, accepts_again_at, gives_up_at; /* or NEVER */
};

/* Returns 0 or a negative errno. */
int nbd_server_open(struct nbd_server *server);
/* True if it did anything. If not, wait for the disk, the descriptor or the deadline. */
bool nbd_server_poll(struct nbd_server *server, nsec_t now);
/* It may be -1. Only a poll that returns true changes it. */
int nbd_server_fd(const struct nbd_server *server);
nsec_t nbd_server_deadline(const struct nbd_server *server);

/* Closes the listener, and takes no more requests. */
void nbd_server_stop(struct nbd_server *server);
/* Whether every request has ended, and its reply has been offered to the client's socket. */
bool nbd_server_is_idle(const struct nbd_server *server);
/* After nbd_server_stop: whether the clients have also taken their replies, or had time to. */
bool nbd_server_has_stopped(struct nbd_server *server, nsec_t now);
/* Once it has stopped. */
void nbd_server_close(struct nbd_server *server);
