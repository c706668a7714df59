/* Two leaves under two spines, and a program on each host that talks to the administrator. */
#pragma once

#include "sim.h"
#include "sm/client.h"

/* n1 and n2 are on leaf1, the manager's switch; n3 and n4, whose link is SDR, on leaf2. */
enum {
	N1,
	N2,
	N3,
	N4,
	SUBNET_HOSTS,
};

struct station {
	struct stack *stack;
	uint32_t port;
	struct mad_agent agent;
	unsigned reports;
	uint8_t notice[SA_RECORD_MAX]; /* the latest */
};

struct sa_rig {
	struct sim *sim;
	const struct fabric *fabric;
	struct station stations[SUBNET_HOSTS];
};

struct sa_answer {
	struct mad_request request;
	bool came;
	struct mad_header header;
	size_t count, stride;
	uint8_t records[1 << 13];
};

/* A request, filled in a component at a time. */
struct sa_question {
	const struct sa_layout *layout;
	uint8_t method;
	uint32_t modifier;
	uint64_t key, components;
	uint8_t record[SA_RECORD_MAX];
};

int subnet_setup(void **state);
int subnet_teardown(void **state);
#define SUBNET_TEST(test) cmocka_unit_test_setup_teardown(test, subnet_setup, subnet_teardown)

struct port *subnet_port(const struct sa_rig *subnet, unsigned host);
/* As `softband fault port-down` and `port-up`. */
void subnet_plug(struct sa_rig *subnet, uint32_t port, bool plugged);
/* Returns what partitions_apply does. */
int subnet_try_partitions(struct sa_rig *subnet, const char *text, struct error *err);
void subnet_partition(struct sa_rig *subnet, const char *text);
/* Whether `softband why` would show these words. */
bool subnet_why_has(const struct sa_rig *subnet, const char *words);

void question_put(struct sa_question *question, unsigned component, uint64_t value);
void question_put_gid(struct sa_question *question, unsigned component, struct gid gid);
/* The answer lasts until the next question. */
const struct sa_answer *subnet_ask(struct sa_rig *subnet, unsigned host,
                                   const struct sa_question *question);
const struct sa_answer *subnet_send(struct sa_rig *subnet, unsigned host,
                                    const uint8_t mad[MAD_SIZE]);
